"""Inductor maps each kernel call to the post-grad nodes that it computes. The only other nodes
allowed are views that it reads. A generated kernel is named after the `original_aten` of its nodes.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from conformance.data.ops import short_name
from conformance.data.results import Finding
from conformance.data.trace import Culprit, GraphNode, KernelMap, Launch
from conformance.judge.field import Field, StageKind
from conformance.judge.rule import at_line_of
from conformance.judge.tying.tied_stage import TiedStage

_FUSED_OPS = re.compile(r"(?:cpp|triton_[a-z]+)_fused_?(.*?)_\d+")
_LOWERING = Culprit("torch/_inductor/graph.py", "run_node", 0)  # it sets `origins`
_MAPPING = Culprit("torch/_inductor/debug.py", "set_kernel_post_grad_provenance_tracing", 0)
_NAMING = Culprit("torch/_inductor/utils.py", "get_fused_kernel_name", 0)


def _judge_stage(tied: TiedStage) -> Iterator[Finding]:
    for kernels in tied.stage.kernels:
        if kernels.kernel_to_post:  # `provenance` reports a mapping that is empty
            yield from _Kernels(tied, kernels).findings()


class _Kernels:
    """Judges the kernels of one post-grad graph."""

    def __init__(self, tied: TiedStage, kernels: KernelMap) -> None:
        post_grad = tied.ancestors[0].stage
        graph = next(graph for graph in post_grad.graphs if graph.name == kernels.graph)
        self._kernels = kernels
        self._nodes = {node.name: node for node in graph.nodes}
        self._without_code = set(kernels.without_code)
        self._finding = partial(Finding, "kernel_nodes", stage=tied.stage.name, graph=graph.name)
        self._role = graph.role

    def findings(self) -> Iterator[Finding]:
        named = set()
        for launch in self._kernels.launches:
            mapped = set(self._kernels.kernel_to_post.get(launch.key or "", ()))
            faults = [*self._judge_missing(launch, mapped), *self._judge_extra(launch, mapped)]
            yield from faults
            # Calls of the same code share a kernel, which has the name that suits the first.
            if not (faults or launch.kernel in named):
                yield from self._judge_name(launch, mapped)
            named.add(launch.kernel)

    def _judge_missing(self, launch: Launch, mapped: set[str]) -> Iterator[Finding]:
        lacking = {place[0] for place in launch.computes if mapped.isdisjoint(place)}
        # `provenance` reports a generated or extern kernel that is mapped to nothing.
        if lacking and (mapped or launch.kernel not in self._kernels.built):
            culprit = _MAPPING
            traits = () if launch.key else ("no-key",)
            if lacking <= self._walk(mapped, lambda node: node.aliases or ()):
                culprit, traits = _LOWERING, ("alias-in-its-place",)
            elif launch.key and lacking.isdisjoint(launch.origins):
                culprit = _LOWERING
            yield self._make_finding("missing", launch, mapped, culprit, traits)

    def _judge_extra(self, launch: Launch, mapped: set[str]) -> Iterator[Finding]:
        computed = {name for place in launch.computes for name in place}
        extra = mapped - computed - self._find_producers(computed, self._without_code)
        extra -= self._without_code - self._nodes.keys()  # the views of a subgraph
        if not extra or computed <= self._walk(mapped, lambda node: node.aliases or ()) - mapped:
            return  # `_judge_missing` has reported an alias in the node's place
        culprit = _LOWERING if extra <= set(launch.origins) else _MAPPING
        lazy = self._find_producers(computed, self._without_code | {*self._kernels.lazy})
        traits = ("lazy-producers",) if extra <= lazy else ()
        yield self._make_finding("leaked", launch, mapped, culprit, traits)

    def _judge_name(self, launch: Launch, mapped: set[str]) -> Iterator[Finding]:
        name = _FUSED_OPS.fullmatch(launch.kernel)
        has_subgraph = any(len(place) > 1 for place in launch.computes)
        if name is None or has_subgraph or not self._kernels.named_by_op:
            return
        nodes = (self._nodes[node_name] for node_name in mapped if node_name in self._nodes)
        ops = "_".join(
            sorted({_shorten_op(node.original_aten) for node in nodes if node.original_aten})
        )
        if name[1] != ops:
            expected = launch.kernel.replace(name[1], ops, 1) if name[1] else ops
            yield self._finding(
                "wrong",
                op=launch.kernel,
                expected=expected,
                actual=launch.kernel,
                traits=(self._role,),
                culprit=_NAMING,
            )

    def _find_producers(self, names: set[str], among: set[str]) -> set[str]:
        """Return the nodes of `among` that feed these, directly or through one another."""
        return self._walk(names, lambda node: among.intersection(node.inputs))

    def _walk(self, start: set[str], step: Callable[[GraphNode], Iterable[str]]) -> set[str]:
        """Return the nodes to which one or more steps lead from these."""
        found: set[str] = set()
        pending = list(start)
        while pending:
            node = self._nodes.get(pending.pop())
            new = set(step(node) if node else ()) - found
            found |= new
            pending += new
        return found

    def _make_finding(
        self, kind: str, launch: Launch, mapped: set[str], culprit: Culprit, traits: Collection[str]
    ) -> Finding:
        computed = sorted({place[0] for place in launch.computes})
        finding = self._finding(
            kind,
            op=launch.kernel.removeprefix("torch.ops."),
            expected=computed,
            actual=sorted(mapped),
            traits=(self._role, *traits),
            culprit=culprit,
        )
        return at_line_of(finding, filter(None, map(self._nodes.get, computed)))


def _shorten_op(op: str) -> str:
    """Return `add` for `aten.add.Tensor`, as a kernel's name has it."""
    return op.split(".")[1] if "." in op else short_name(op)


FIELD = Field(
    keys=(),
    authority="torch intends it: see `set_kernel_post_grad_provenance_tracing` "
    "(_inductor/debug.py)",
    since_format=3,
    due={StageKind.KERNELS},
    read=lambda _node: {},
    show=lambda _node: "",
    judge=lambda _subject: None,
    judge_stage=_judge_stage,
)
