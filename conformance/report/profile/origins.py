"""The graphs that a watch saw Inductor compile, and where each of their kernels came from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from conformance.data.annotations import Annotation, annotation_json
from conformance.data.results import Report
from conformance.data.trace import Frame, Graph, GraphNode, KernelMap
from conformance.report.launches import KernelCall, find_lowered_graphs, list_kernel_calls
from conformance.report.places import find_first_nodes


@dataclass(frozen=True)
class Origin:
    """Where a kernel came from, by the first graph of its compilation."""

    lines: tuple[Frame, ...] = ()
    modules: tuple[str, ...] = ()  # the innermost of each node; "" for a node in none
    annotations: tuple[Annotation, ...] = ()
    disputes: tuple[str, ...] = ()  # how torch's own account differs

    def as_args(self) -> dict[str, Any]:
        return {
            "source": [f"{frame.file}:{frame.line}" for frame in self.lines],
            "modules": [path for path in self.modules if path],
            "annotations": [annotation_json(keys) for keys in self.annotations if keys],
        }


@dataclass(frozen=True)
class WatchedGraph:
    kernels: KernelMap
    phase: str
    origins: list[Origin]  # of each launch


def list_watched_graphs(report: Report) -> Iterator[WatchedGraph]:
    for cell in report.cells:
        first_nodes = find_first_nodes(cell)
        for stage in cell.stages:
            graphs = find_lowered_graphs(cell, stage)
            for kernels in (kernels for kernels in stage.kernels if kernels.launches):
                calls = list_kernel_calls(kernels, graphs)
                origins = [_find_origin(call, kernels, first_nodes) for call in calls]
                phase = "backward" if graphs[kernels.graph].role == "backward" else "forward"
                yield WatchedGraph(kernels, phase, origins)


def _find_origin(
    call: KernelCall, kernels: KernelMap, first_nodes: Mapping[int | None, tuple[Graph, GraphNode]]
) -> Origin:
    firsts = [first_nodes[node.call] for _, node in call.nodes if node.call in first_nodes]
    lines = {replace(node.true_frame, function="") for _, node in call.nodes if node.true_frame}
    modules = {(n.module_calls[-1].path or "") if n.module_calls else "" for _, n in firsts}
    annotations = {tuple(sorted((g.open_annotation | n.annotation).items())) for g, n in firsts}
    return Origin(
        tuple(sorted(lines, key=lambda frame: (frame.file, frame.line))),
        tuple(sorted(modules)),
        tuple(map(dict, sorted(annotations))),
        tuple(_list_disputes(call, kernels)),
    )


def _list_disputes(call: KernelCall, kernels: KernelMap) -> Iterator[str]:
    """Say in what torch would send its user to other lines than we do."""
    true = {node.true_frame for _, node in call.nodes if node.true_frame}
    mapped = {node.true_frame for node in call.mapped or () if node.true_frame}
    # Views have no code, and torch may fairly name those that a kernel reads.
    views = (node for node in call.origins if node.name in kernels.without_code)
    fair = true | {node.true_frame for node in views if node.true_frame}
    if call.mapped == []:
        yield "Inductor's mapping names no node"
    elif call.mapped and not true <= mapped <= fair:
        yield "Inductor's mapping leads to other lines"
    others = {node.true_frame for node in call.origins if node.true_frame} - fair
    is_wrong = (
        any(trace.code in line.text for line in others)
        and not any(trace.code in line.text for line in fair)
        for trace in kernels.stack_traces.get(call.launch.key or "", ())
    )
    if any(is_wrong) or any("stack_trace" in node.faulty for _, node in call.nodes):
        yield "the stack traces are missing or lead to other lines"
