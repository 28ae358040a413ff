"""A pane for each stage of a cell: its graphs or its kernels, or why it has none."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from conformance.baselines.snapshots.text import node_labels
from conformance.data.annotations import annotation_text
from conformance.data.claims import claims_backward, provenance, provenance_text
from conformance.data.results import Cell
from conformance.data.trace import Graph, GraphNode, KernelMap, Stage
from conformance.judge.tying.origins import SENTENCES
from conformance.report.page.abbreviation import ShortAnnotations, abbreviate
from conformance.report.page.kernel_rows import describe_unmapped, make_kernel_rows
from conformance.report.page.rows import LineKey, NodeKey, Pane, Place, Row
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
        self.places: dict[NodeKey, Place] = {}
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
                self.places[stage.name, graph.name, node.name] = pane, len(rows)
                rows.append(self._make_row(stage, graph, node, labels))
        self._by_id |= {n.id: self.places[stage.name, g.name, n.name] for g, n in stage.nodes()}
        for kernels in stage.kernels:
            self.places[stage.name, kernels.graph, None] = pane, len(rows)
            lowered = self._find_lowered(stage, kernels)
            rows += make_kernel_rows(kernels, lowered)
            self._mark_unmapped(kernels, lowered)
        return rows

    def _mark_unmapped(self, kernels: KernelMap, lowered: dict[str, tuple[Place, Row]]) -> None:
        """Tell each node that no kernel is mapped to what its graph's mapping lacks."""
        mapped = {name for names in kernels.kernel_to_post.values() for name in names}
        gap = describe_unmapped(kernels)
        for name, ((pane, index), row) in lowered.items():
            if gap and name not in mapped:
                self.panes[pane - 1].rows[index] = replace(row, unmapped=gap)

    def _find_lowered(self, stage: Stage, kernels: KernelMap) -> dict[str, tuple[Place, Row]]:
        """Return the place and row of each node that these kernels were built from, by name."""
        return {
            node: ((pane, row), self.panes[pane - 1].rows[row])
            for (of, graph, node), (pane, row) in self.places.items()
            if node and (of, graph) == (stage.parent, kernels.graph)
        }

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
        source_row = self._source_rows.get((frame.file, frame.line)) if frame else None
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
            lines=() if source_row is None else (source_row,),
            parents=tuple(self._by_id[p.id] for p in node.parents if p.id in self._by_id),
            origin=spell_out("; ".join(SENTENCES.get(how, how) for how in hows)),
            backward=graph.role == "backward" or claims_backward(graph, node),
            faulty=bool(node.faulty),
            facts=tuple((name, spell_out(value)) for name, value in _list_facts(node) if value),
        )


def _write_notice(stage: Stage, cell: Cell) -> str:
    """Say why a stage has no graph, or return "" if it needs no notice."""
    if stage.raised:
        verb = "was declined by torch" if stage.raised.refusal else "raised"
        error = shorten_paths(str(stage.raised))
        return f"This stage {verb}, so none that derives from it ran.\n\n{error}"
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


def _list_facts(node: GraphNode) -> Iterator[tuple[str, str]]:
    """Yield what the node claims, and what eager says where that differs."""
    absent = "none" if node.kind == "call" else ""
    claimed = format_frame(node.frame) if node.frame else ""
    yield "FX name", node.name
    yield "stack trace", claimed or absent
    if node.true_frame and format_frame(node.true_frame) != claimed:
        yield "eager's line", format_frame(node.true_frame)
    yield "annotation", annotation_text(node.annotation) if node.annotation else absent
    yield "modules", " > ".join(f"{m.path or 'unnamed'} ({m.type})" for m in node.module_calls)
    yield "source fn", node.function or ""
    yield "original op", node.original_aten or ""
    yield "seq_nr", "" if node.seq_nr is None else str(node.seq_nr)
    yield "from_node", " < ".join(map(provenance_text, provenance(node)))
    yield "holds", ", ".join(node.holds)
    yield "descriptors", ", ".join(text or "nothing" for text in node.descriptors)
    yield "static", node.static or ""
    yield "breaks", ", ".join(node.faulty)
