"""Inductor's provenance mappings: every name resolves, both ways agree, no kernel is unmapped."""

from collections.abc import Iterator, Mapping
from functools import partial

from conformance.data.results import UNJUDGED, Finding
from conformance.data.trace import KernelMap
from conformance.tying.tied_stage import TiedStage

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
    mapped = {kernel_name(key) for key, nodes in kernels.kernel_to_post.items() if nodes}
    for name in dict.fromkeys([*kernels.built, *map(kernel_name, kernels.kernel_to_post)]):
        if name not in mapped:
            yield finding("missing", op=name, expected="the kernel's post-grad nodes", actual=[])

    post = {n.name for g, n in post_grad.nodes() if g.name.partition(" > ")[0] == kernels.graph}
    pre = {name for each in tied.ancestors if not each.pairs_backward for name in each.by_name}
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
    traced = any(
        n.from_node for g, n in post_grad.nodes() if g.name == kernels.graph and not n.backward
    )
    if role == "forward" and kernels.built and traced and not kernels.post_to_pre:
        yield finding("missing", expected="a mapping to pre-grad nodes", actual={})


def _targets(links: Links) -> set[str]:
    return {name for names in links.values() for name in names}


def _pairs(links: Links) -> set[tuple[str, str]]:
    return {(key, name) for key, names in links.items() for name in names}
