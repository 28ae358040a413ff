"""The fake tensors in the `val` of a graph's nodes all belong to one `FakeTensorMode`."""

from collections import Counter
from itertools import chain

from conformance.data.plain import leaves
from conformance.data.trace import GraphNode
from conformance.judge.field import Field, LiveNode, StageKind
from conformance.judge.rule import CORRECT, Fault, Outcome, Subject
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage


def _identify_modes(val: object) -> frozenset[int]:
    from conformance.torch_internals.tensors import fake_mode_of

    return frozenset(map(id, filter(None, map(fake_mode_of, leaves(val)))))


def _read(node: LiveNode) -> dict[str, object]:
    return {"fake_modes": sorted(_identify_modes(node.val)) or None}


def _get_modes(node: GraphNode) -> list[int]:
    # Some releases give the output node a copy of the `val` of what it returns.
    return [] if node.kind == "output" else node.meta.get("fake_modes", [])


def _judge(subject: Subject) -> Outcome | None:
    if not (modes := _get_modes(subject.node)):
        return None
    if modes == [_find_own_modes(subject.tied)[subject.graph.name]]:
        return CORRECT
    is_alone = all(_count_nodes(subject.tied)[subject.graph.name][mode] == 1 for mode in modes)
    expected, actual = "a fake tensor of the graph's fake mode", "one of another fake mode"
    return Fault("wrong", expected, actual, ("alone-in-its-mode",) if is_alone else ())


@once_per_stage
def _find_own_modes(tied: TiedStage) -> dict[str, int]:
    """Return each graph's mode: one that an input has kept from earlier, or else the commonest.

    A pass that brings in more nodes than the graph had does not make their mode the right one.
    """
    earlier = {mode for stage in tied.ancestors for mode in _find_own_modes(stage).values()}
    own = {}
    for graph in tied.stage.graphs:
        inputs = (node for node in graph.nodes if node.kind == "input")
        kept = (mode for node in inputs for mode in _get_modes(node) if mode in earlier)
        commonest = (mode for mode, _ in _count_nodes(tied)[graph.name].most_common(1))
        own[graph.name] = next(chain(kept, commonest), 0)
    return own


@once_per_stage
def _count_nodes(tied: TiedStage) -> dict[str, Counter[int]]:
    """Count, for each graph, the nodes of each mode."""
    return {
        graph.name: Counter(mode for node in graph.nodes for mode in _get_modes(node))
        for graph in tied.stage.graphs
    }


FIELD = Field(
    keys=("val", "example_value"),
    authority="torch intends it: `detect_fake_mode` (_guards.py) raises on tensors of two modes",
    since_format=None,
    due={StageKind.ANY},
    read=_read,
    show=lambda _node: "",
    judge=_judge,
    comparable=_identify_modes,
)
