"""A pane for each stage of a cell: its graphs or its kernels, or why it has none."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from conformance.baselines.snapshots.text import node_labels
from conformance.data.annotations import annotation_text
from conformance.data.claims import claims_backward, provenance, provenance_text
from conformance.data.results import Cell
from conformance.data.trace import Frame, Graph, GraphNode, KernelMap, Stage
from conformance.judge.tying.origins import SENTENCES
from conformance.report.page.abbreviation import ShortAnnotations, abbreviated
from conformance.report.page.kernel_rows import kernel_rows, mapping_gap
from conformance.report.page.rows import LineKey, NodeKey, Pane, Place, Row
from conformance.report.paths import short_path, with_short_paths
from conformance.report.wording import counted, literal, value_text

_REFERENCE = re.compile(r"%\{(\w+)\}")


class StagePanes:
    """Builds a pane for each stage of a cell. They count from 1, as the source is pane 0."""

    def __init__(self, cell: Cell, source_rows: Mapping[LineKey, int]) -> None:
        self.panes: list[Pane] = []
        self.places: dict[NodeKey, Place] = {}
        self._source_rows = source_rows
        self._by_id: dict[int, Place] = {}  # the nodes of the stages so far
        self._notes = ShortAnnotations(
            node.annotation for each in cell.stages for _, node in each.nodes()
        )
        self._labels = {stage.name: node_labels(stage) for stage in cell.stages}
        self._short = abbreviated({each for of in self._labels.values() for each in of.values()})
        for stage in cell.stages:
            count = sum(node.kind == "call" for _, node in stage.nodes())
            about = [
                f"from {stage.parent}" if stage.parent else "",
                count and counted(count, "call"),
            ]
            subtitle = ", ".join(each for each in about if each)
            title, subtitle, notice = map(literal, (stage.name, subtitle, _notice(stage, cell)))
            self.panes.append(Pane(title, self._rows(stage), subtitle, notice, bool(stage.kernels)))

    def _rows(self, stage: Stage) -> list[Row]:
        pane = len(self.panes) + 1
        rows: list[Row] = []
        for graph in stage.graphs:
            within = f", in {' > '.join(graph.within)}" if graph.within else ""
            rows.append(Row(literal(f"graph {graph.name}{within}"), "heading"))
            labels = {
                each.name: self._labels[stage.name][graph.name, each.name] for each in graph.nodes
            }
            for node in graph.nodes:
                self.places[stage.name, graph.name, node.name] = pane, len(rows)
                rows.append(self._node(stage, graph, node, labels))
        self._by_id |= {n.id: self.places[stage.name, g.name, n.name] for g, n in stage.nodes()}
        for kernels in stage.kernels:
            self.places[stage.name, kernels.graph, None] = pane, len(rows)
            lowered = self._lowered(stage, kernels)
            rows += kernel_rows(kernels, lowered)
            self._mark_unmapped(kernels, lowered)
        return rows

    def _mark_unmapped(self, kernels: KernelMap, lowered: dict[str, tuple[Place, Row]]) -> None:
        """Tell each node that no kernel is mapped to what its graph's mapping lacks."""
        mapped = {name for names in kernels.kernel_to_post.values() for name in names}
        gap = mapping_gap(kernels)
        for name, ((pane, index), row) in lowered.items():
            if gap and name not in mapped:
                self.panes[pane - 1].rows[index] = replace(row, unmapped=gap)

    def _lowered(self, stage: Stage, kernels: KernelMap) -> dict[str, tuple[Place, Row]]:
        """Return the place and row of each node that these kernels were built from, by name."""
        return {
            node: ((pane, row), self.panes[pane - 1].rows[row])
            for (of, graph, node), (pane, row) in self.places.items()
            if node and (of, graph) == (stage.parent, kernels.graph)
        }

    def _node(self, stage: Stage, graph: Graph, node: GraphNode, labels: dict[str, str]) -> Row:
        def short(name: str) -> str:
            return self._short[labels[name]] if name in labels else name

        arguments = _REFERENCE.sub(lambda match: short(match[1]), node.arguments)
        types = ", ".join(str(each or "no tensor") for each in node.val or ())
        label, text = {
            "call": (short(node.name), f" = {node.op}({arguments})"),
            "output": ("return", f" {arguments}"),
        }.get(node.kind, (short(node.name), "".join(f" = {each}" for each in node.subgraphs)))
        frame = node.true_frame or node.frame
        source_row = self._source_rows.get((frame.file, frame.line)) if frame else None
        annotation = f" {annotation_text(node.annotation)}" if node.annotation else ""
        # Show both: where values contradict the lineage, the tie differs from how it was derived.
        hows = dict.fromkeys(each for each in (node.derived, node.tie) if each)
        return Row(
            literal(f"{text}: {types}" if types and node.kind != "output" else text),
            "node",
            name=literal(f"{graph.name}/{node.name}"),
            gutter="bwd" if node.kind == "call" and claims_backward(graph, node) else "",
            label=literal(label),
            note=literal(self._notes(node.annotation)),
            whole=literal(labels[node.name] + annotation),
            calls=() if node.call is None else (node.call,),
            lines=() if source_row is None else (source_row,),
            parents=tuple(self._by_id[p.id] for p in node.parents if p.id in self._by_id),
            origin=literal("; ".join(SENTENCES.get(each, each) for each in hows)),
            backward=graph.role == "backward" or claims_backward(graph, node),
            faulty=bool(node.faulty),
            facts=tuple((name, literal(value)) for name, value in _facts(node) if value),
        )


def _notice(stage: Stage, cell: Cell) -> str:
    """Say why a stage has no graph, or return "" if it needs no notice."""
    if stage.raised:
        verb = "was declined by torch" if stage.raised.refusal else "raised"
        error = with_short_paths(str(stage.raised))
        return f"This stage {verb}, so none that derives from it ran.\n\n{error}"
    if stage.graphs or stage.kernels:
        return ""
    if why := stage.last_break:
        return f"Dynamo captured no graph. It last gave up with:\n\n{with_short_paths(str(why))}"
    for finding in cell.findings:
        if (finding.stage, finding.check, finding.kind) == (stage.name, "capture", "empty"):
            return f"This stage should hold {value_text(finding.expected)}, and is empty."
    parent = next((each for each in cell.stages if each.name == stage.parent), None)
    if parent and not any(node.kind == "call" for _, node in parent.nodes()):
        return f"Nothing is left to compile: {parent.name} has no call."
    return (
        "This stage makes no graph. It runs the model, and its results are compared with eager's."
    )


def _frame_text(frame: Frame | None) -> str:
    return f"{frame.text}  ({short_path(frame.file)}:{frame.line})" if frame else ""


def _facts(node: GraphNode) -> Iterator[tuple[str, str]]:
    """Yield what the node claims, and what eager says where that differs."""
    absent = "none" if node.kind == "call" else ""
    yield "FX name", node.name
    yield "stack trace", _frame_text(node.frame) or absent
    if _frame_text(node.true_frame) != _frame_text(node.frame):
        yield "eager's line", _frame_text(node.true_frame)
    yield "annotation", annotation_text(node.annotation) if node.annotation else absent
    yield "modules", " > ".join(f"{m.path or 'unnamed'} ({m.type})" for m in node.module_calls)
    yield "source fn", node.function or ""
    yield "original op", node.original_aten or ""
    yield "seq_nr", "" if node.seq_nr is None else str(node.seq_nr)
    yield "from_node", " < ".join(map(provenance_text, provenance(node)))
    yield "holds", ", ".join(node.holds)
    yield "descriptors", ", ".join(each or "nothing" for each in node.descriptors)
    yield "static", node.static or ""
    yield "breaks", ", ".join(node.faulty)
