"""Blaming a fault once: at the first stage that shows it, not at those that inherit it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from conformance.data.annotations import MODULE_LABEL, faulty_keys, users_faulty_keys
from conformance.data.results import Finding
from conformance.judge.nodes import Judged, node_finding
from conformance.judge.rule import Fault, Subject


class Blame:
    """Turns faults into findings, except inherited ones. It must be given the stages in order."""

    def __init__(self) -> None:
        self._faults: dict[tuple[int, str], Fault] = {}  # by node id and check
        self._held_back: dict[tuple[int, str], Finding] = {}

    def findings(self, judged: Sequence[Judged]) -> list[Finding]:
        """Return a finding for each fault that the node has not inherited from a parent."""
        return [finding for _, finding in self._new(judged)]

    def hold_back(self, judged: Sequence[Judged]) -> None:
        """Note the faults of a graph that no report shows, for the nodes that inherit them."""
        self._held_back |= self._new(judged)

    def _new(self, judged: Sequence[Judged]) -> list[tuple[tuple[int, str], Finding]]:
        faults = [(c, fault, each.subject) for each in judged for c, fault in each.faults.items()]
        found = [
            ((subject.node.id, check), finding)
            for check, fault, subject in faults
            for finding in self._of(check, fault, subject)
        ]
        self._faults |= {(subject.node.id, check): fault for check, fault, subject in faults}
        return found

    def _of(self, check: str, fault: Fault, subject: Subject) -> Iterator[Finding]:
        parents = [(each.id, check) for each in subject.tied.parents(subject.graph, subject.node)]
        alike = [key for key in parents if _inherits(subject, fault, self._faults.get(key))]
        if not alike:
            yield node_finding(check, fault, subject)
        elif held := self._held_back.pop(alike[0], None):
            stage, graph = subject.tied.stage.name, subject.graph.name
            yield replace(held, stage=stage, graph=graph, node=subject.node.name)


def _inherits(subject: Subject, fault: Fault, parents: Fault | None) -> bool:
    """Whether a fault is the one that the node's parent had already."""
    if parents is None:
        return False
    # A known loss of the audit's label must not hide a later fault in the user's own keys.
    if users_faulty_keys(fault.expected, fault.actual) and _is_about_the_label(parents):
        return False
    # A tracer fills a field that was lost with whatever it has, and the loss is still the fault.
    retraced = subject.node.derived in ("traced", "differentiated")
    is_same = (parents.kind, parents.actual) == (fault.kind, fault.actual)
    return is_same or (retraced and not parents.actual)


def _is_about_the_label(fault: Fault) -> bool:
    return faulty_keys(fault.expected, fault.actual) == {MODULE_LABEL}
