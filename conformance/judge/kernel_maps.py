"""Inductor's provenance mappings: every name resolves, both ways agree, no kernel is unmapped."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from conformance.data.results import UNJUDGED, Finding
from conformance.data.trace import KernelMap
from conformance.judge.tying.tied_stage import TiedStage

Links = Mapping[str, tuple[str, ...]]


def kernel_name(key: str) -> str:
    """Strip the `:number` that mappings add for each call of a kernel."""
    return key.partition(":")[0]


def judge_kernel_maps(tied: TiedStage) -> Iterator[Finding]:
    """Yield the faults in the provenance mappings of each graph that Inductor compiled."""
    for kernels in tied.stage.kernels:
        yield from _judge(tied, kernels)
        yield from _judge_lines(tied, kernels)


def _judge_lines(tied: TiedStage, kernels: KernelMap) -> Iterator[Finding]:
    """Check that a package names, for each kernel, the lines of its post-grad nodes."""
    for key, lines in kernels.lines.items():
        names = kernels.kernel_to_post[key]
        nodes = (tied.ancestors[0].by_key.get((kernels.graph, name)) for name in names)
        frames = {node.frame for node in nodes if node and node.frame}
        if lost := sorted(each.text for each in frames.difference(lines)):
            yield Finding(
                "provenance",
                "wrong",
                tied.stage.name,
                op=kernel_name(key),
                expected=lost,
                actual=[each.text for each in lines],
                graph=kernels.graph,
            )


def _judge(tied: TiedStage, kernels: KernelMap) -> Iterator[Finding]:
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
    if foreign := _of_other_graphs(tied, kernels):
        traits = (role, "other-graphs-kernels")
        yield finding("leaked", expected="only its own kernels", actual=foreign, traits=traits)
        kernels = _without(kernels, foreign)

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
    given = (e for e in tied.ancestors if not e.pairs_backward or e.stage.name == "to_inductor")
    pre = {name for each in given for name in each.by_name}
    for what, names, known in (
        ("post-grad", _targets(kernels.kernel_to_post) | _targets(kernels.pre_to_post), post),
        ("pre-grad", _targets(kernels.post_to_pre), pre),
    ):
        if unknown := sorted(names - known):
            yield finding("wrong", expected=f"names of {what} nodes", actual=unknown)
    for what, forth, back in (
        ("kernel and post-grad", kernels.kernel_to_post, kernels.post_to_kernel),
        ("pre-grad and post-grad", kernels.pre_to_post, kernels.post_to_pre),
    ):
        if one_way := sorted(_pairs(forth) ^ {(b, a) for a, b in _pairs(back)}):
            links = [f"{a} - {b}" for a, b in one_way]
            yield finding("wrong", expected=f"the same {what} links both ways", actual=links)


def _of_other_graphs(tied: TiedStage, kernels: KernelMap) -> list[str]:
    """List the keys that this graph does not call, and that another has with the same nodes."""
    own = {each.key for each in kernels.launches}
    others = [each.kernel_to_post for each in tied.stage.kernels if each is not kernels]
    return [
        key
        for key, nodes in kernels.kernel_to_post.items()
        if key not in own and any(each.get(key) == nodes for each in others)
    ]


def _without(kernels: KernelMap, keys: list[str]) -> KernelMap:
    back = kernels.post_to_kernel.items()
    return replace(
        kernels,
        kernel_to_post={k: nodes for k, nodes in kernels.kernel_to_post.items() if k not in keys},
        post_to_kernel={node: tuple(k for k in its if k not in keys) for node, its in back},
    )


def _targets(links: Links) -> set[str]:
    return {name for names in links.values() for name in names}


def _pairs(links: Links) -> set[tuple[str, str]]:
    return {(key, name) for key, names in links.items() for name in names}
