"""The stack traces that Inductor records for a call of a kernel end at the lines of that kernel's
post-grad nodes, and at no others.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from conformance.data.results import Finding
from conformance.data.trace import Culprit, Frame, KernelMap, Launch
from conformance.judge.field import Field, StageKind
from conformance.judge.tying.tied_stage import TiedStage

_COLLECTOR = Culprit("torch/_inductor/ir.py", "get_stack_traces", 0)

Lines = dict[str, set[Frame | None]]
"""By a node's name, its line. There are several if subgraphs have nodes of the same name."""


def _judge_stage(tied: TiedStage) -> Iterator[Finding]:
    for kernels in tied.stage.kernels:
        post_grad = tied.ancestors[0].stage
        role = next(graph.role for graph in post_grad.graphs if graph.name == kernels.graph)
        lines: Lines = defaultdict(set)
        for graph, node in post_grad.nodes():
            if graph.name.partition(" > ")[0] == kernels.graph:
                lines[node.name].add(node.frame)
        for launch in kernels.launches:
            if launch.key and (kernels.lines or kernels.kernel_to_post):
                yield from _judge_launch(tied.stage.name, role, kernels, launch, lines)


def _judge_launch(
    stage: str, role: str, kernels: KernelMap, launch: Launch, lines: Lines
) -> Iterator[Finding]:
    """Compare with the nodes that Inductor has put down for the kernel.

    Whether those are the right nodes is a matter for `kernel_nodes`.
    """
    key = launch.key or ""
    recorded = set(kernels.lines.get(key, ()))
    computed = {name for place in launch.computes for name in place}
    # The mapping of a backward graph is empty, although its kernels have stack traces.
    due = kernels.kernel_to_post.get(key) or computed.intersection(launch.origins)
    lost = [lines[name] for name in due if lines[name].isdisjoint({None, *recorded})]
    allowed = set[Frame | None]().union(*(lines[name] for name in (*due, *launch.origins)))
    # For a node without a line, Inductor takes those of its pre-grad nodes.
    extra = set() if None in allowed else recorded - allowed
    if faulty := _sort(set[Frame | None]().union(*lost)) or _sort(extra):
        is_lost = any(lost)
        yield Finding(
            "kernel_stack_traces",
            "wrong" if is_lost and extra else "missing" if is_lost else "leaked",
            stage,
            op=launch.kernel.removeprefix("torch.ops."),
            expected=[frame.text for frame in _sort(f for name in due for f in lines[name])],
            actual=[frame.text for frame in _sort(recorded)],
            source=faulty[0].text,
            file=faulty[0].file,
            line=faulty[0].line,
            graph=kernels.graph,
            traits=(role,),
            culprit=_COLLECTOR,
        )


def _sort(frames: Iterable[Frame | None]) -> list[Frame]:
    return sorted({frame for frame in frames if frame}, key=lambda frame: (frame.file, frame.line))


FIELD = Field(
    keys=(),
    authority="torch intends it: see `get_stack_traces` (_inductor/ir.py). tlparse shows them",
    since_format=None,
    due={StageKind.KERNELS},
    read=lambda _node: {},
    show=lambda _node: "",
    judge=lambda _subject: None,
    judge_stage=_judge_stage,
)
