"""ExecuTorch's `debug_handle` is there, and leads back to a node of the op that really ran."""

from conformance.checks.exemptions import against_truth, size_arithmetic
from conformance.checks.rule import CORRECT, Fault, Outcome, Rule, Subject
from conformance.data.trace import Step


def _judge(subject: Subject) -> Outcome | None:
    return _judge_delegate(subject) if subject.node.calls_graph else _judge_call(subject)


def _judge_delegate(subject: Subject) -> Outcome | None:
    """Once emitted, it maps to the handles of the graph that was delegated, and to no other."""
    node = subject.node
    if not node.debug_handles:
        return None
    inside = (each for graph, each in subject.tied.stage.nodes() if graph.name in node.subgraphs)
    expected = sorted(
        {handle for each in inside if each.kind == "call" for handle in each.debug_handles}
    )
    actual = sorted(set(node.debug_handles))
    return CORRECT if actual == expected else Fault("wrong", expected, actual)


@against_truth
def _judge_call(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    if not node.debug_handles:
        return size_arithmetic(node) or Fault("missing", _text(truth), None)
    ours = {step.call for step in subject.origins.steps}
    for handle in node.debug_handles:
        named = subject.tied.steps_of_handle(handle)
        if handle < 0:
            return Fault("missing", _text(truth), "an instruction that is in no map")
        if named and ours.isdisjoint(step.call for step in named):
            return Fault("wrong", _text(truth), _text(named[0]))
    return CORRECT


def _text(step: Step) -> str:
    return f"a handle of `{step.frame.text if step.frame else step.function}`"


RULE = Rule(_judge)
