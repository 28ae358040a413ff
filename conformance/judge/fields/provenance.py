"""`from_node` leads to a node of an earlier stage that comes from the same call of the model. In
Inductor's mappings, every name exists, both directions agree, and every kernel maps to some node.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from conformance.data.claims import IndexedStage, provenance, provenance_text, source_op
from conformance.data.ops import kernel_name, short_name
from conformance.data.plain import without_addresses
from conformance.data.results import UNJUDGED, Finding
from conformance.data.trace import GraphNode, KernelMap, NodeSource, Step
from conformance.judge.exemptions import COMPILER_MADE, FAULTS, SIZE_ARITHMETIC, Exemption
from conformance.judge.field import Field, LiveNode, Script, SnapshotText, StageKind
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import CORRECT, Fault, Outcome, Subject, of_calls
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage

_ORIGINS_NAMED = 20  # in a reproducer

Links = Mapping[str, tuple[str, ...]]


def _read(node: LiveNode) -> dict[str, tuple[NodeSource, ...]]:
    return {"from_node": tuple(map(_read_source, node.meta.get("from_node") or ()))}


def _is_chain(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(hasattr(source, "node_info") for source in value)


def _read_source(source: Any) -> NodeSource:
    return NodeSource(
        name=source.name,
        target=without_addresses(source.target),
        pass_name=source.pass_name,
        action="+".join(action.name.lower() for action in source.action),
        from_node=tuple(map(_read_source, source.from_node)),
    )


def _show_in_snapshot(node: GraphNode, _stage: IndexedStage) -> Iterator[str]:
    # Every retrace is a `create`. Only the other entries are worth their pass names.
    chain = [
        source_op(source)
        if source.name and source.action == "create"
        else f"({provenance_text(source)})"
        for source in provenance(node)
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
    by_call = [_index_by_call(ancestor) for ancestor in subject.tied.ancestors]
    origins = [nodes_by_call.get(call, frozenset()) for nodes_by_call in by_call for call in calls]
    if any((source.name, source.target) in nodes for source in chain for nodes in origins):
        return CORRECT
    named = sorted(frozenset().union(*origins))[:_ORIGINS_NAMED]
    right = {"from_node": list(map(list, named))} if named else {}
    return Fault("wrong", expected, list(map(provenance_text, chain)), right=right)


@once_per_stage
def _index_by_call(tied: TiedStage) -> dict[int, frozenset[tuple[str, str]]]:
    """Map each of eager's calls to the names and targets of the nodes that are tied to it."""
    nodes = defaultdict(set)
    for (graph, name), origins in tied.origins.items():
        for step in origins.steps:
            nodes[step.call].add((name, tied.by_key[graph, name].target))
    return {call: frozenset(named) for call, named in nodes.items()}


def _judge_stage(tied: TiedStage) -> Iterator[Finding]:
    """Yield the faults in the provenance mappings of each graph that Inductor compiled."""
    for kernels in (kernels for kernels in tied.stage.kernels if not kernels.untracked):
        yield from _judge_mappings(tied, kernels)


def _judge_mappings(tied: TiedStage, kernels: KernelMap) -> Iterator[Finding]:
    post_grad = tied.ancestors[0].stage
    role = next(graph.role for graph in post_grad.graphs if graph.name == kernels.graph)
    finding = partial(
        Finding, "provenance", stage=tied.stage.name, graph=kernels.graph, traits=(role,)
    )
    if not kernels.code:
        yield finding(UNJUDGED, expected="the generated code, to check its mappings", actual="none")
        return
    if kernels.built and not kernels.kernel_to_post:
        traits = (role, "empty-mapping")
        yield finding("missing", expected="a mapping for each kernel", actual={}, traits=traits)
        return
    if foreign := _find_foreign_keys(tied, kernels):
        traits = (role, "other-graphs-kernels")
        yield finding("leaked", expected="only its own kernels", actual=foreign, traits=traits)
        kernels = _drop_keys(kernels, foreign)

    mapped = {kernel_name(key) for key, nodes in kernels.kernel_to_post.items() if nodes}
    for name in dict.fromkeys([*kernels.built, *map(kernel_name, kernels.kernel_to_post)]):
        if name not in mapped:
            yield finding("missing", op=name, expected="the kernel's post-grad nodes", actual=[])

    yield from _judge_links(tied, kernels, finding)
    traced = any(
        n.from_node for g, n in post_grad.nodes() if g.name == kernels.graph and not n.backward
    )
    if role == "forward" and kernels.built and traced and not kernels.post_to_pre:
        yield finding("missing", expected="a mapping to pre-grad nodes", actual={})


def _judge_links(
    tied: TiedStage, kernels: KernelMap, finding: Callable[..., Finding]
) -> Iterator[Finding]:
    """Check that every name in the mappings is a node's, and that both directions agree."""
    post_grad = tied.ancestors[0].stage
    post = {n.name for g, n in post_grad.nodes() if g.name.partition(" > ")[0] == kernels.graph}
    given = (
        ancestor
        for ancestor in tied.ancestors
        if not ancestor.pairs_backward or ancestor.stage.name == "to_inductor"
    )
    pre = {name for stage in given for name in stage.by_name}
    for what, names, known in (
        (
            "post-grad",
            _collect_targets(kernels.kernel_to_post) | _collect_targets(kernels.pre_to_post),
            post,
        ),
        ("pre-grad", _collect_targets(kernels.post_to_pre), pre),
    ):
        if unknown := sorted(names - known):
            yield finding("wrong", expected=f"names of {what} nodes", actual=unknown)
    for what, forth, back in (
        ("kernel and post-grad", kernels.kernel_to_post, kernels.post_to_kernel),
        ("pre-grad and post-grad", kernels.pre_to_post, kernels.post_to_pre),
    ):
        if one_way := sorted(_collect_pairs(forth) ^ {(b, a) for a, b in _collect_pairs(back)}):
            links = [f"{a} - {b}" for a, b in one_way]
            yield finding("wrong", expected=f"the same {what} links both ways", actual=links)


def _find_foreign_keys(tied: TiedStage, kernels: KernelMap) -> list[str]:
    """List the keys that this graph does not call, and that another has with the same nodes."""
    own = {launch.key for launch in kernels.launches}
    others = [other.kernel_to_post for other in tied.stage.kernels if other is not kernels]
    return [
        key
        for key, nodes in kernels.kernel_to_post.items()
        if key not in own and any(mapping.get(key) == nodes for mapping in others)
    ]


def _drop_keys(kernels: KernelMap, keys: list[str]) -> KernelMap:
    back = kernels.post_to_kernel.items()
    return replace(
        kernels,
        kernel_to_post={k: nodes for k, nodes in kernels.kernel_to_post.items() if k not in keys},
        post_to_kernel={node: tuple(k for k in its if k not in keys) for node, its in back},
    )


def _collect_targets(links: Links) -> set[str]:
    return {name for names in links.values() for name in names}


def _collect_pairs(links: Links) -> set[tuple[str, str]]:
    return {(key, name) for key, names in links.items() for name in names}


_BACKWARD = Exemption(
    Leniency.MADE_BY_AUTOGRAD,
    (*FAULTS, "correct"),
    lambda subject: subject.truth is not None and subject.truth.phase != "forward",
)
# `expected` has the nodes of which it must name one. If it is empty, any will do.
_SCRIPT = Script(
    read=r"""
sources = list(node.meta.get("from_node") or ())
for source in sources:
    sources += source.from_node
actual = [[item.name, re.sub(r" at 0x\w+", "", item.target)] for item in sources if item.name]
""",
    holds="any(pair in expected or not expected for pair in actual)",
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
    judge_stage=_judge_stage,
    snapshot=SnapshotText(_show_in_snapshot, position=3),
    scripts={"from_node": _SCRIPT},
)
