"""The stack traces that Inductor records for a call of a kernel are those of that kernel's
post-grad nodes, and no others.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from conformance.data.claims import abridge_stack_trace
from conformance.data.results import Finding
from conformance.data.trace import Culprit, GraphNode, KernelMap, Launch, StackTrace
from conformance.judge.field import Field, LiveNode, StageKind
from conformance.judge.rule import at_line_of
from conformance.judge.tying.tied_stage import TiedStage

_COLLECTOR = Culprit("torch/_inductor/ir.py", "get_stack_traces", 0)

Nodes = dict[str, list[GraphNode]]
"""By name. There are several if subgraphs have nodes of the same name."""


def _read(node: LiveNode) -> dict[str, object]:
    text = node.meta.get("stack_trace")
    return {"whole_stack_trace": abridge_stack_trace(text) if text else None}


def _judge_stage(tied: TiedStage) -> Iterator[Finding]:
    for kernels in tied.stage.kernels:
        post_grad = tied.ancestors[0].stage
        role = next(graph.role for graph in post_grad.graphs if graph.name == kernels.graph)
        nodes: Nodes = defaultdict(list)
        for graph, node in post_grad.nodes():
            if graph.name.partition(" > ")[0] == kernels.graph:
                nodes[node.name].append(node)
        for launch in kernels.launches:
            if launch.key and (kernels.stack_traces or kernels.kernel_to_post):
                yield from _judge_launch(tied.stage.name, role, kernels, launch, nodes)


def _judge_launch(
    stage: str, role: str, kernels: KernelMap, launch: Launch, nodes: Nodes
) -> Iterator[Finding]:
    """Compare with the nodes that Inductor has put down for the kernel.

    Whether those are the right nodes is a matter for `kernel_nodes`.
    """
    key = launch.key or ""
    recorded = set(kernels.stack_traces.get(key, ()))
    computed = {name for place in launch.computes for name in place}
    # The mapping of a backward graph is empty, although its kernels have stack traces.
    names = sorted(kernels.kernel_to_post.get(key) or computed.intersection(launch.origins))
    wanted = [name for name in names if nodes[name]]
    lost = [name for name in wanted if _collect_traces(nodes, [name]).isdisjoint({None, *recorded})]
    allowed = _collect_traces(nodes, [*wanted, *launch.origins])
    # For a node without a stack trace, Inductor takes those of its pre-grad nodes.
    has_extra = None not in allowed and not recorded <= allowed
    if lost or has_extra:
        is_of_alias = recorded and recorded <= _collect_traces(nodes, _find_aliases(nodes, lost))
        finding = Finding(
            "kernel_stack_traces",
            "leaked" if not lost else "wrong" if has_extra else "missing",
            stage,
            op=launch.kernel.removeprefix("torch.ops."),
            expected=_describe(_collect_traces(nodes, wanted)),
            actual=_describe(recorded),
            graph=kernels.graph,
            traits=(role, "alias-in-its-place") if is_of_alias else (role,),
            culprit=_COLLECTOR,
        )
        yield at_line_of(finding, (nodes[name][0] for name in lost or wanted))


def _find_aliases(nodes: Nodes, names: list[str]) -> set[str]:
    """Return the later nodes that hand on the memory of these."""
    sharing = set(names)
    for name, namesakes in nodes.items():
        if any(sharing.intersection(node.aliases or ()) for node in namesakes):
            sharing.add(name)
    return sharing.difference(names)


def _collect_traces(nodes: Nodes, names: Iterable[str]) -> set[StackTrace | None]:
    return {node.meta.get("whole_stack_trace") for name in names for node in nodes[name]}


def _describe(traces: Iterable[StackTrace | None]) -> list[str]:
    return sorted(trace.code for trace in traces if trace)


FIELD = Field(
    keys=(),
    authority="torch intends it: see `get_stack_traces` (_inductor/ir.py). tlparse shows them",
    since_format=None,
    due={StageKind.KERNELS},
    read=_read,
    show=lambda _node: "",
    judge=lambda _subject: None,
    judge_stage=_judge_stage,
)
