"""`nn_module_stack`, or `fwd_nn_module_stack` in backward, names the modules that really ran."""

from collections.abc import Sequence

from msgspec.structs import replace

from conformance.checks.exemptions import ACCUMULATION, against_truth, promised
from conformance.checks.rule import CORRECT, UNJUDGED, Exempt, Fault, Outcome, Rule, Subject
from conformance.data.trace import ModuleCall, Step

_UNOWNED = Exempt("path of a module that the model does not own")
_OUTER_MODULES = Exempt("modules outside the one that Dynamo compiled after a graph break")
_RENUMBERED = Exempt("calls of a module numbered in eager's order, from another start")


@against_truth
def _judge(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    if subject.tied.stage.is_truth:
        # A subgraph's stacks do not begin with the model itself, and so may be empty.
        return UNJUDGED if subject.graph.within else promised(subject, "module_stack")
    if truth.phase == "accumulation":
        return ACCUMULATION
    backward = truth.phase == "backward" and subject.tied.pairs_backward
    claimed = node.fwd_modules if backward else node.modules
    names = subject.tied.eager.witness.module_names
    expected = [call for call in truth.modules if call.path is not None]
    # A module that the model does not own has no name, so any name for it will do.
    anonymous = {call.type for call in truth.modules if call.path is None}
    owned = [call for call in claimed if call.path in names or call.type not in anonymous]
    actual = [replace(call, path=names.get(call.path or "", call.path)) for call in owned]
    if _text(actual) == _text(expected):
        if _lost_root(subject):
            return Fault("missing", ["the model itself, outermost"], [])
        model = subject.tied.eager.witness.model_type
        if model and node.root_type not in (None, model):
            return Fault("wrong", [f"the model ({model})"], [f"the model ({node.root_type})"])
        return _judge_numbers(subject, owned, expected) or (_UNOWNED if anonymous else CORRECT)
    if subject.graph.nested_frame and _is_tail(claimed, expected):
        parents = subject.tied.parents(subject.graph, node)
        if not parents or any(len(each.module_calls) <= len(claimed) for each in parents):
            return _OUTER_MODULES
    kind = "missing" if not actual else "wrong" if expected else "leaked"
    return Fault(kind, _text(expected), _text(actual))


def _judge_numbers(
    subject: Subject, claimed: Sequence[ModuleCall], true: Sequence[ModuleCall]
) -> Outcome | None:
    """`unflatten` tells a module's calls apart by these numbers, so they keep eager's order."""
    differing = [(a, b) for a, b in zip(claimed, true, strict=True) if a.index != b.index]
    for ours, eagers in differing:
        for call, number in subject.tied.call_numbers.get((subject.graph.name, ours.path), ()):
            if (call < eagers.index, call > eagers.index) != (
                number < ours.index,
                number > ours.index,
            ):
                expected, actual = ([f"{each.path}@{each.index}"] for each in (eagers, ours))
                return Fault("wrong", expected, actual, ("call-index",))
    return _RENUMBERED if differing else None


def _lost_root(subject: Subject) -> bool:
    """Export names the root on every stack. Dynamo never does, so only a loss is a fault."""
    node = subject.node
    if node.names_root or node.backward:
        return False
    parents = subject.tied.parents(subject.graph, node)
    return any(each.names_root and each.op == node.op for each in parents)


def _is_tail(claimed: Sequence[ModuleCall], expected: Sequence[ModuleCall]) -> bool:
    """After a graph break in a submodule, Dynamo names modules from that submodule on."""
    tail = expected[len(expected) - len(claimed) :]
    return len(claimed) == len(tail) and all(
        ours.type == theirs.type and f".{theirs.path}".endswith(f".{ours.path}")
        for ours, theirs in zip(claimed, tail, strict=True)
    )


def _text(calls: Sequence[ModuleCall]) -> list[str]:
    return [f"{call.path} ({call.type})" for call in calls]


RULE = Rule(_judge, picks_origin=True)
