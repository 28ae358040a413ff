"""A cell as panes of rows, for the HTML page: its source, then each stage's graphs or kernels.

Two rows are relatives if they share a witnessed call. Where either has none, a source line does.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Literal

from msgspec.structs import replace

from conformance.checks.kernel_maps import kernel_name
from conformance.checks.tying.origins import SENTENCES
from conformance.data.claims import claims_backward, provenance, provenance_text
from conformance.data.plain import Plain, annotation_text
from conformance.data.results import Cell, Finding
from conformance.data.trace import Frame, Graph, GraphNode, KernelMap, Stage
from conformance.records.snapshots.text import node_labels
from conformance.report.causes import by_cause
from conformance.report.wording import details, headline, lines_of, literal

_REFERENCE = re.compile(r"%\{(\w+)\}")
_KERNEL_WORD = re.compile(r"[\w.]+(?::\d+)?")
_KERNEL_START = re.compile(r"(\w+) = async_compile\.")
_CODE_START = re.compile(r"\w+ = async_compile\.|\s*def call\(")
_CODE_END = re.compile(r"runner = Runner\(|def (get_args|benchmark_compiled_module)\(")

Mark = Literal["", "new", "known", "inherited"]
NodeKey = tuple[str | None, str | None, str | None]  # stage, graph, node


class Row(Plain, frozen=True):
    text: str
    kind: Literal["code", "heading", "node"] = "code"
    gutter: str = ""  # a line number, or the phase
    label: str = ""
    note: str = ""
    calls: tuple[int, ...] = ()
    lines: tuple[int, ...] = ()  # rows of the source pane
    mark: Mark = ""
    facts: tuple[tuple[str, str], ...] = ()
    findings: tuple[str, ...] = ()


class Pane(Plain, frozen=True, omit_defaults=False):
    title: str
    subtitle: str
    rows: list[Row]


class Cause(Plain, frozen=True, omit_defaults=False):
    """Findings that probably have one cause, and the (pane, row) of each that has a place."""

    label: str
    mark: Mark
    headline: str
    text: str
    places: list[tuple[int, int]]


class CellView(Plain, frozen=True, omit_defaults=False):
    reason: str
    rerun: str
    causes: list[Cause]
    panes: list[Pane]


def cell_view(cell: Cell, defects: dict[str, str]) -> CellView:
    builder = _Builder(cell)
    panes = builder.panes()
    causes = [builder.cause(group, defects) for group in by_cause(cell.findings)]
    causes.sort(key=lambda cause: cause.mark == "known")
    causes += (
        replace(builder.cause(group, defects), label="drift", mark="inherited")
        for group in by_cause(cell.drift)
    )
    reason = "\n\n".join(filter(None, [cell.remark, cell.reason, cell.output.strip()]))
    return CellView(literal(reason), literal(cell.rerun), causes, panes)


class _Builder:
    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._line_rows: dict[tuple[str | None, int | None], int] = {}
        self._places: dict[NodeKey, tuple[int, int]] = {}
        self._node_rows: dict[NodeKey, Row] = {}
        self._at_node: dict[NodeKey, list[Finding]] = defaultdict(list)
        self._at_line: dict[tuple[str | None, int | None], list[Finding]] = defaultdict(list)
        for each in cell.findings:
            self._at_node[each.stage, each.graph, each.node].append(each)
            self._at_line[each.file, each.line].append(each)

    def panes(self) -> list[Pane]:
        panes = [self._source()] if self._cell.sources else []
        stages = [each for each in self._cell.stages if each.graphs or each.kernels or each.raised]
        for stage in stages:
            panes.append(self._stage(stage, len(panes)))
        if self._cell.snapshot and not stages and not self._cell.reason:  # eager, or a probe
            panes.append(Pane("result", "", list(_text_rows(self._cell.snapshot))))
        return panes

    def cause(self, group: list[Finding], defects: dict[str, str]) -> Cause:
        first = group[0]
        summary = [defects[first.known]] if first.known in defects else []
        more = f", and {len(group) - 1} more" * (len(group) > 1)
        return Cause(
            label=literal(first.known or "new"),
            mark=_mark(group),
            headline=literal(headline(first) + more),
            text=literal("\n".join([*summary, *_details(first)])),
            places=list(dict.fromkeys(filter(None, map(self._place, group)))),
        )

    def _place(self, finding: Finding) -> tuple[int, int] | None:
        row = self._line_rows.get((finding.file, finding.line))
        on_line = None if row is None else (0, row)
        return self._places.get((finding.stage, finding.graph, finding.node), on_line)

    def _source(self) -> Pane:
        rows: list[Row] = []
        for file, text in self._cell.sources.items():
            rows.append(Row(literal(PurePath(file).name), "heading"))
            for number, line in enumerate(lines_of(text), start=1):
                index = self._line_rows[file, number] = len(rows)
                found = self._at_line.get((file, number), [])
                row = Row(literal(line), gutter=str(number), lines=(index,))
                rows.append(_marked(row, [group[0] for group in by_cause(found)]))
        return Pane("source", "", rows)

    def _stage(self, stage: Stage, pane: int) -> Pane:
        rows: list[Row] = []
        if stage.raised:
            rows += [Row("raised", "heading", mark="inherited"), *_text_rows(str(stage.raised))]
        labels = node_labels(stage)
        key: NodeKey
        for graph in stage.graphs:
            within = f", in {' > '.join(graph.within)}" if graph.within else ""
            rows.append(Row(literal(f"graph {graph.name}{within}"), "heading"))
            names = {node.name: labels[graph.name, node.name] for node in graph.nodes}
            for node in graph.nodes:
                key = stage.name, graph.name, node.name
                row = _marked(self._node(graph, node, names), self._at_node.get(key, []))
                self._places[key], self._node_rows[key] = (pane, len(rows)), row
                rows.append(row)
        for kernels in stage.kernels:
            key = stage.name, kernels.graph, None
            self._places[key] = pane, len(rows)
            heading = Row(literal(f"kernels of graph {kernels.graph}"), "heading")
            rows += [_marked(heading, self._at_node.get(key, [])), *self._kernels(stage, kernels)]
        count = sum(node.kind == "call" for _, node in stage.nodes())
        notes = [f"from {stage.parent}" * bool(stage.parent), f"{count} calls" * bool(count)]
        return Pane(literal(stage.name), literal(", ".join(filter(None, notes))), rows)

    def _node(self, graph: Graph, node: GraphNode, names: dict[str, str]) -> Row:
        arguments = _REFERENCE.sub(lambda match: names.get(match[1], match[1]), node.arguments)
        types = ", ".join(str(each or "no tensor") for each in node.declared or ())
        label, text = {
            "call": (names[node.name], f" = {node.op}({arguments})"),
            "output": ("return", f" {arguments}"),
        }.get(node.kind, (names[node.name], "".join(f" = {each}" for each in node.subgraphs)))
        frame = node.true_frame or node.frame
        line = self._line_rows.get((frame.file, frame.line)) if frame else None
        return Row(
            literal(f"{text}: {types}" if types and node.kind != "output" else text),
            "node",
            gutter="bwd" * (node.kind == "call" and claims_backward(graph, node)),
            label=literal(label),
            note=literal(annotation_text(node.annotation)) if node.annotation else "",
            calls=() if node.call is None else (node.call,),
            lines=() if line is None else (line,),
            mark="inherited" if node.faulty else "",
            facts=tuple((name, literal(value)) for name, value in _facts(node) if value),
        )

    def _kernels(self, stage: Stage, kernels: KernelMap) -> Iterator[Row]:
        """A row for each call of a kernel, then the generated code, each line with its kernel's."""
        members: dict[str, list[Row]] = defaultdict(list)
        for key, names in kernels.kernel_to_post.items():
            found = [self._node_rows.get((stage.parent, kernels.graph, name)) for name in names]
            for name in {key, kernel_name(key)}:
                members[name] += filter(None, found)
        for key in [*kernels.kernel_to_post, *(n for n in kernels.built if n not in members)]:
            nodes = members.get(key, [])
            text = ", ".join(row.label for row in nodes) or "unmapped"
            yield _related(Row(f": {text}", "node", label=literal(key)), nodes)
        yield Row("generated code", "heading")
        start, code = _without_boilerplate(lines_of(kernels.code))
        for number, (line, owner) in enumerate(_owned_lines(code, members), start=start + 1):
            yield _related(Row(literal(line), gutter=str(number)), members.get(owner, []))


def _without_boilerplate(code: list[str]) -> tuple[int, list[str]]:
    """From the first kernel to the end of the function that calls them, and where that starts."""
    start = next((index for index, line in enumerate(code) if _CODE_START.match(line)), 0)
    ends = (index for index, line in enumerate(code) if index > start and _CODE_END.match(line))
    return start, code[start : next(ends, None)]


def _owned_lines(code: list[str], kernels: dict[str, list[Row]]) -> Iterator[tuple[str, str]]:
    """Each line, with the kernel that it defines or calls."""
    defining = handle = ""
    for line in code:
        if start := _KERNEL_START.match(line):
            defining = start[1]
        named = next((word for word in _KERNEL_WORD.findall(line) if word in kernels), "")
        # A comment before each call tells it from the other calls of the same kernel.
        handle = named if ":" in named else handle
        yield line, defining or (handle if named == kernel_name(handle) else named)
        if line.startswith("'''"):
            defining = ""


def _related(row: Row, nodes: list[Row]) -> Row:
    calls = sorted({call for node in nodes for call in node.calls})
    lines = sorted({line for node in nodes for line in node.lines})
    return replace(row, calls=tuple(calls), lines=tuple(lines))


def _text_rows(text: str) -> Iterator[Row]:
    return (Row(literal(line)) for line in lines_of(text))


def _mark(findings: Iterable[Finding]) -> Mark:
    return "known" if all(each.known for each in findings) else "new"


def _marked(row: Row, findings: list[Finding]) -> Row:
    if not findings:
        return row
    texts = (
        "\n".join([f"{each.known or 'new'}: {headline(each)}", *_details(each)])
        for each in findings
    )
    return replace(row, mark=_mark(findings), findings=tuple(map(literal, texts)))


def _details(finding: Finding) -> Iterator[str]:
    return details(replace(finding, file=finding.file and PurePath(finding.file).name))


def _frame_text(frame: Frame | None) -> str:
    return f"{frame.text}  ({PurePath(frame.file).name}:{frame.line})" if frame else ""


def _facts(node: GraphNode) -> Iterator[tuple[str, str]]:
    """What the node claims, and what eager says where that differs."""
    absent = "none" * (node.kind == "call")
    yield "FX name", node.name
    yield "tie", SENTENCES.get(node.tie, node.tie)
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
