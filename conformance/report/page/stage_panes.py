"""A pane for each stage of a cell: its graphs or its kernels, or why it has none."""

import re
from collections.abc import Iterable, Iterator, Mapping

from conformance.baselines.snapshots.text import node_labels
from conformance.data.annotations import annotation_text
from conformance.data.claims import claims_backward, provenance, provenance_text
from conformance.data.results import Cell, Finding
from conformance.data.trace import Frame, Graph, GraphNode, Stage
from conformance.judge.tying.origins import SENTENCES
from conformance.report.launches import KernelCall, find_lowered_graphs, list_kernel_calls
from conformance.report.page.abbreviation import ShortAnnotations, abbreviate
from conformance.report.page.kernel_rows import make_kernel_rows
from conformance.report.page.rows import LineKey, NodeKey, Pane, Place, Row
from conformance.report.places import find_first_nodes
from conformance.report.wording import (
    format_count,
    format_frame,
    format_value,
    shorten_paths,
    spell_out,
)

_REFERENCE = re.compile(r"%\{(\w+)\}")


class StagePanes:
    """Builds a pane for each stage of a cell. They count from 1, as the source is pane 0."""

    def __init__(self, cell: Cell, source_rows: Mapping[LineKey, int]) -> None:
        self.panes: list[Pane] = []
        self._places: dict[NodeKey, Place] = {}
        self._kernel_calls: dict[tuple[str | None, str | None], list[KernelCall]] = {}
        self._cell = cell
        self._first_nodes = find_first_nodes(cell)
        self._source_rows = source_rows
        self._by_id: dict[int, Place] = {}  # the nodes of the stages so far
        self._notes = ShortAnnotations(
            node.annotation for stage in cell.stages for _, node in stage.nodes()
        )
        self._labels = {stage.name: node_labels(stage) for stage in cell.stages}
        self._short = abbreviate(
            {text for labels in self._labels.values() for text in labels.values()}
        )
        for stage in cell.stages:
            count = sum(node.kind == "call" for _, node in stage.nodes())
            about = [
                f"from {stage.parent}" if stage.parent else "",
                format_count(count, "call") if count else "",
            ]
            subtitle = ", ".join(filter(None, about))
            title, subtitle, notice = map(
                spell_out, (stage.name, subtitle, _write_notice(stage, cell))
            )
            self.panes.append(
                Pane(title, self._make_rows(stage), subtitle, notice, bool(stage.kernels))
            )

    def locate(self, finding: Finding) -> Place | None:
        """Return the row of a finding's node or kernel, or else the heading of its kernels."""
        place = self._places.get((finding.stage, finding.graph, finding.node))
        calls = self._kernel_calls.get((finding.stage, finding.graph), [])
        fits = {
            number: _rate_fit(finding, call)
            for number, call in enumerate(calls, start=1)
            if call.launch.kernel.removeprefix("torch.ops.") == finding.op
        }
        return place and (place[0], place[1] + max(fits, key=fits.__getitem__, default=0))

    def rename_nodes(self, finding: Finding, value: object) -> object:
        """Name the nodes in a value of a kernel's finding as their rows do."""
        stages = (stage for stage in self._cell.stages if stage.name == finding.stage)
        parent = next((stage.parent for stage in stages if stage.kernels), None)
        if parent is None or not isinstance(value, list):
            return value
        labels = self._labels[parent]
        return [labels.get((finding.graph or "", str(name)), name) for name in value]

    def _make_rows(self, stage: Stage) -> list[Row]:
        pane = len(self.panes) + 1
        rows: list[Row] = []
        for graph in stage.graphs:
            within = f", in {' > '.join(graph.within)}" if graph.within else ""
            rows.append(Row(spell_out(f"graph {graph.name}{within}"), "heading"))
            labels = {
                node.name: self._labels[stage.name][graph.name, node.name] for node in graph.nodes
            }
            for node in graph.nodes:
                self._places[stage.name, graph.name, node.name] = pane, len(rows)
                rows.append(self._make_row(stage, graph, node, labels))
        self._by_id |= {n.id: self._places[stage.name, g.name, n.name] for g, n in stage.nodes()}

        def find_row(graph: str, node: str) -> tuple[Place, Row]:
            pane, index = place = self._places[stage.parent, graph, node]
            return place, self.panes[pane - 1].rows[index]

        lowered = find_lowered_graphs(self._cell, stage)
        for kernels in stage.kernels:
            calls = list(list_kernel_calls(kernels, lowered))
            self._kernel_calls[stage.name, kernels.graph] = calls
            self._places[stage.name, kernels.graph, None] = pane, len(rows)
            backward = kernels.graph in lowered and lowered[kernels.graph].role == "backward"
            rows += make_kernel_rows(kernels, calls, find_row, backward=backward)
        return rows

    def _make_row(self, stage: Stage, graph: Graph, node: GraphNode, labels: dict[str, str]) -> Row:
        def short(name: str) -> str:
            return self._short[labels[name]] if name in labels else name

        arguments = _REFERENCE.sub(lambda match: short(match[1]), node.arguments)
        types = ", ".join(str(tensor or "no tensor") for tensor in node.val or ())
        label, text = {
            "call": (short(node.name), f" = {node.op}({arguments})"),
            "output": ("return", f" {arguments}"),
        }.get(node.kind, (short(node.name), "".join(f" = {name}" for name in node.subgraphs)))
        frame = node.true_frame or node.frame
        _, first = self._first_nodes.get(node.call, (graph, node))
        facts = _list_facts(node, "first graph's" if self._cell.stages[0].is_truth else "eager's")
        annotation = f" {annotation_text(node.annotation)}" if node.annotation else ""
        # Show both: where values contradict the lineage, the tie differs from how it was derived.
        hows = dict.fromkeys(filter(None, (node.derived, node.tie)))
        return Row(
            spell_out(f"{text}: {types}" if types and node.kind != "output" else text),
            "node",
            name=spell_out(f"{graph.name}/{node.name}"),
            gutter="bwd" if node.kind == "call" and claims_backward(graph, node) else "",
            label=spell_out(label),
            note=spell_out(self._notes(node.annotation)),
            whole=spell_out(labels[node.name] + annotation),
            calls=() if node.call is None else (node.call,),
            lines=self._find_lines([frame] if frame else []),
            callers=self._find_lines(first.true_callers),
            parents=tuple(self._by_id[p.id] for p in node.parents if p.id in self._by_id),
            origin=spell_out("; ".join(SENTENCES.get(how, how) for how in hows)),
            backward=graph.role == "backward" or claims_backward(graph, node),
            faulty=bool(node.faulty),
            facts=tuple((name, spell_out(value)) for name, value in facts if value),
        )

    def _find_lines(self, frames: Iterable[Frame]) -> tuple[int, ...]:
        rows = (self._source_rows.get((frame.file, frame.line)) for frame in frames)
        return tuple(row for row in rows if row is not None)


def _rate_fit(finding: Finding, call: KernelCall) -> tuple[bool, bool]:
    """Rate how well a finding about a kernel fits one of its calls: by its nodes, then its line."""
    names = sorted({place[0] for place in call.launch.computes})
    lines = {node.frame.line for _, node in call.nodes if node.frame}
    return names == finding.expected, finding.line in lines


def _write_notice(stage: Stage, cell: Cell) -> str:
    """Say why a stage has no graph, or return "" if it needs no notice."""
    if stage.raised:
        verb = "is not supported by torch for this model" if stage.raised.refusal else "raised"
        error = shorten_paths(str(stage.raised))
        return f"This stage {verb}, so the stages that build on it did not run.\n\n{error}"
    if stage.graphs or stage.kernels:
        return ""
    if why := stage.last_break:
        return f"Dynamo captured no graph. It last gave up with:\n\n{shorten_paths(str(why))}"
    for finding in cell.findings:
        if (finding.stage, finding.check, finding.kind) == (stage.name, "capture", "empty"):
            return f"This stage should hold {format_value(finding.expected)}, and is empty."
    parent = next((other for other in cell.stages if other.name == stage.parent), None)
    if parent and not any(node.kind == "call" for _, node in parent.nodes()):
        return f"Nothing is left to compile: {parent.name} has no call."
    return (
        "This stage makes no graph. It runs the model, and its results are compared with eager's."
    )


def _list_facts(node: GraphNode, truth: str) -> Iterator[tuple[str, str]]:
    """Yield what the node claims, and its true line where that differs. `truth` says whose."""
    absent = "none" if node.kind == "call" else ""
    claimed = format_frame(node.frame) if node.frame else ""
    yield "FX name", node.name
    yield "stack trace", claimed or absent
    if node.true_frame and format_frame(node.true_frame) != claimed:
        yield f"{truth} line", format_frame(node.true_frame)
    yield "annotation", annotation_text(node.annotation) if node.annotation else absent
    yield "modules", " > ".join(f"{m.path or 'unnamed'} ({m.type})" for m in node.module_calls)
    yield "source fn", node.function or ""
    yield "original op", node.original_aten or ""
    yield "seq_nr", "" if node.seq_nr is None else str(node.seq_nr)
    yield "from_node", " < ".join(map(provenance_text, provenance(node)))
    yield "holds", ", ".join(node.holds)
    yield "descriptors", ", ".join(text or "nothing" for text in node.descriptors)
    yield "static", node.static or ""
    yield "fails", ", ".join(node.faulty)
