"""Blaming a fault once: at the first stage that shows it, not at those that inherit it."""

from collections.abc import Mapping

from conformance.checks.rule import Fault, Subject


def is_inherited(
    check: str, fault: Fault, subject: Subject, earlier: Mapping[int, Mapping[str, Fault]]
) -> bool:
    """Whether a parent of this very node had the same fault. `earlier` is by node id."""
    parents = subject.tied.parents(subject.graph, subject.node)
    theirs = (earlier.get(parent.id, {}).get(check) for parent in parents)
    # A tracer fills a field that was lost with whatever it has, and the loss is still the fault.
    retraced = subject.node.derived in ("traced", "differentiated")
    return any(
        (each.kind, each.actual) == (fault.kind, fault.actual) or (retraced and not each.actual)
        for each in theirs
        if each
    )
