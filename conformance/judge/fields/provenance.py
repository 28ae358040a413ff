"""`from_node` leads to a node of an earlier stage that comes from the same call of the model. In
Inductor's mappings every name resolves, both directions agree, and no kernel maps to nothing.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from conformance.data.claims import IndexedStage, provenance, provenance_text, source_op
from conformance.data.ops import short_name
from conformance.data.plain import without_addresses
from conformance.data.trace import GraphNode, NodeSource, Step
from conformance.judge.exemptions import COMPILER_MADE, FAULTS, SIZE_ARITHMETIC, Exemption
from conformance.judge.field import Field, LiveNode, Script, SnapshotText, StageKind
from conformance.judge.kernel_maps import judge_kernel_maps
from conformance.judge.rule import CORRECT, Fault, Outcome, Subject, of_calls
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage

_ORIGINS_NAMED = 20  # in a reproducer


def _read(node: LiveNode) -> dict[str, tuple[NodeSource, ...]]:
    return {"from_node": tuple(map(_source, node.meta.get("from_node") or ()))}


def _is_chain(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(hasattr(each, "node_info") for each in value)


def _source(source: Any) -> NodeSource:
    return NodeSource(
        name=source.name,
        target=without_addresses(source.target),
        pass_name=source.pass_name,
        action="+".join(action.name.lower() for action in source.action),
        from_node=tuple(map(_source, source.from_node)),
    )


def _in_snapshot(node: GraphNode, _stage: IndexedStage) -> Iterator[str]:
    # Every retrace is a `create`. Only the other entries are worth their pass names.
    chain = [
        source_op(each) if each.name and each.action == "create" else f"({provenance_text(each)})"
        for each in provenance(node)
    ]
    if chain and node.kind == "call":
        yield f"from {' < '.join(chain)}"


@of_calls
def _judge(subject: Subject, truth: Step) -> Outcome:
    chain = list(provenance(subject.node))
    expected = f"a node of {short_name(truth.function) or 'this line'}"
    if not any(source.name for source in chain):
        actual = list(map(provenance_text, chain)) or None
        return Fault("missing", expected, actual, right={"from_node": []})
    calls = {step.call for step in subject.origins.steps}
    by_call = [_nodes_by_call(each) for each in subject.tied.ancestors]
    origins = [each.get(call, frozenset()) for each in by_call for call in calls]
    if any((source.name, source.target) in each for source in chain for each in origins):
        return CORRECT
    named = sorted(frozenset().union(*origins))[:_ORIGINS_NAMED]
    right = {"from_node": list(map(list, named))} if named else {}
    return Fault("wrong", expected, list(map(provenance_text, chain)), right=right)


@once_per_stage
def _nodes_by_call(tied: TiedStage) -> dict[int, frozenset[tuple[str, str]]]:
    """Map each of eager's calls to the names and targets of the nodes that are tied to it."""
    nodes = defaultdict(set)
    for (graph, name), origins in tied.origins.items():
        for step in origins.steps:
            nodes[step.call].add((name, tied.by_key[graph, name].target))
    return {call: frozenset(each) for call, each in nodes.items()}


_BACKWARD = Exemption(
    "made by autograd, not from an earlier node",
    (*FAULTS, "correct"),
    lambda subject: subject.truth is not None and subject.truth.phase != "forward",
    "A backward node comes from no earlier node.",
)
# `expected` has the nodes of which it must name one. If it is empty, any will do.
_SCRIPT = Script(
    read=r"""
sources = list(node.meta.get("from_node") or ())
for source in sources:
    sources += source.from_node
actual = [[each.name, re.sub(r" at 0x\w+", "", each.target)] for each in sources if each.name]
""",
    holds="any(each in expected or not expected for each in actual)",
    write="""
name, target = expected[0] if expected else ("origin", "")
node.meta["from_node"] = [SimpleNamespace(name=name, target=target, from_node=[])]
""",
)

FIELD = Field(
    keys=("from_node",),
    authority="torch intends it: see `NodeSource` (fx/traceback.py), and _inductor/debug.py",
    due={
        StageKind.DECOMPOSED,
        StageKind.JOINT,
        StageKind.SYMBOLIC_AOT,
        StageKind.FROM_AOT,
        StageKind.POST_GRAD,
        StageKind.KERNELS,
        StageKind.GAINED_IN_FLOW,
    },
    read=_read,
    show=lambda node: " < ".join(map(provenance_text, provenance(node))),
    judge=_judge,
    types={"from_node": _is_chain},
    exemptions=(_BACKWARD, SIZE_ARITHMETIC, *COMPILER_MADE),
    judge_stage=judge_kernel_maps,
    snapshot=SnapshotText(_in_snapshot, position=3),
    scripts={"from_node": _SCRIPT},
)
