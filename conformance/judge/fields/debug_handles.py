"""ExecuTorch's `debug_handle` is there, and leads back to a node of the op that really ran."""

from conformance.data.plain import leaves
from conformance.data.trace import Step
from conformance.judge.exemptions import COMPILER_MADE, SIZE_ARITHMETIC
from conformance.judge.field import Field, LiveNode, StageKind, is_a
from conformance.judge.rule import CORRECT, Fault, Outcome, Subject, of_calls
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage


def _read(node: LiveNode) -> dict[str, tuple[int, ...]]:
    handles = () if node.calls_graph else leaves(node.meta.get("debug_handle"))
    return {"debug_handles": tuple(handle for handle in handles if isinstance(handle, int))}


def _judge(subject: Subject) -> Outcome | None:
    return _judge_delegate(subject) if subject.node.calls_graph else _judge_call(subject)


def _judge_delegate(subject: Subject) -> Outcome | None:
    """Check that an emitted delegate maps to the handles of its graph, and to no others."""
    node = subject.node
    if not node.debug_handles:
        return None
    inside = (inner for graph, inner in subject.tied.stage.nodes() if graph.name in node.subgraphs)
    expected = sorted(
        {handle for inner in inside if inner.kind == "call" for handle in inner.debug_handles}
    )
    actual = sorted(set(node.debug_handles))
    return CORRECT if actual == expected else Fault("wrong", expected, actual)


@of_calls
def _judge_call(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    if not node.debug_handles:
        return Fault("missing", _describe(truth), None)
    ours = {step.call for step in subject.origins.steps}
    for handle in node.debug_handles:
        named = _look_up_handle(handle, subject.tied)
        if handle < 0:
            return Fault("missing", _describe(truth), "an instruction that is in no map")
        if _is_renumbered_alone(subject, handle):
            return Fault("wrong", _describe(truth), "a handle that no earlier node has")
        if named and ours.isdisjoint(step.call for step in named):
            return Fault("wrong", _describe(truth), _describe(named[0]))
    return CORRECT


def _is_renumbered_alone(subject: Subject, handle: int) -> bool:
    """Whether a node has a new handle in place of its old one, while others have kept theirs."""
    node, tied = subject.node, subject.tied
    if node.derived != "kept" or not any(
        parent.debug_handles for parent in tied.parents(subject.graph, node)
    ):
        return False
    earlier = [_index_by_handle(ancestor) for ancestor in tied.ancestors]
    is_new = not any(handle in handles for handles in earlier)
    return is_new and not earlier[0].keys().isdisjoint(_index_by_handle(tied))


def _describe(step: Step) -> str:
    return f"a handle of `{step.frame.text if step.frame else step.function}`"


def _look_up_handle(handle: int, tied: TiedStage) -> tuple[Step, ...]:
    """Return the origins of the nodes with this handle, in the first stage that has it."""
    stages = (*reversed(tied.ancestors), tied)
    return next(filter(None, (_index_by_handle(stage).get(handle) for stage in stages)), ())


@once_per_stage
def _index_by_handle(tied: TiedStage) -> dict[int, tuple[Step, ...]]:
    steps: dict[int, tuple[Step, ...]] = {}
    for key, origins in tied.origins.items():
        for handle in tied.by_key[key].debug_handles:
            steps.setdefault(handle, origins.steps)
    return steps


FIELD = Field(
    keys=("debug_handle",),
    authority="ExecuTorch intends it: its profiler goes by these handles",
    due={StageKind.FLOW},
    read=_read,
    show=lambda node: ", ".join(map(str, node.debug_handles)),
    judge=_judge,
    types={"debug_handle": lambda value: all(map(is_a(int), leaves(value)))},
    exemptions=(SIZE_ARITHMETIC, *COMPILER_MADE),
)
