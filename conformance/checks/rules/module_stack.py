"""`nn_module_stack`, or `fwd_nn_module_stack` in backward, names the modules that really ran."""

from collections.abc import Sequence

from conformance.checks.exemptions import ACCUMULATION, against_truth
from conformance.checks.rule import CORRECT, Fault, Outcome, Rule, Subject
from conformance.data.trace import ModuleCall, Step


@against_truth
def _judge(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    if truth.phase == "accumulation":
        return ACCUMULATION
    backward = truth.phase == "backward" and subject.tied.pairs_backward
    claimed = node.fwd_modules if backward else node.modules
    names = subject.tied.eager.witness.module_names
    expected = [call for call in truth.modules if call.path is not None]
    actual = [ModuleCall(names.get(call.path or "", call.path), call.type) for call in claimed]
    if len(expected) < len(truth.modules):
        # A module that the model does not own has no name, so any name for it will do.
        anonymous = {call.type for call in truth.modules if call.path is None}
        actual = [call for call in actual if call.path in names or call.type not in anonymous]
    if actual == expected or (subject.graph.nested_frame and _is_tail(claimed, expected)):
        return Fault("missing", ["the model itself"], []) if _lost_root(subject) else CORRECT
    kind = "missing" if not actual else "wrong" if expected else "leaked"
    return Fault(kind, _text(expected), _text(actual))


def _lost_root(subject: Subject) -> bool:
    """Export names the root on every stack. Dynamo never does, so only a loss is a fault."""
    node, ancestors = subject.node, subject.tied.ancestors
    if node.names_root or node.backward or not ancestors:
        return False
    earlier = ancestors[0].by_name.get(node.name, ())
    return any(each.names_root and each.op == node.op for each, _ in earlier)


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
