"""The differences between two results of one cell."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from conformance.baselines.snapshots.formats import agree
from conformance.data.claims import claims_backward
from conformance.data.ops import short_name
from conformance.data.results import Cell, Finding, Status
from conformance.data.trace import Graph, GraphNode, Stage
from conformance.report.diff.faults import FaultCounts

# The checks whose findings have no node, and name what they are about in their message.
_NAMED_BY_MESSAGE = ("outputs", "gradients", "mutations", "expect")
Effect = Literal["regression", "fix", "harmless", "unchecked"]


@dataclass(frozen=True)
class CellChange:
    """One change in a cell: a finding that came or went, or else what `text` describes."""

    effect: Effect
    text: str = ""
    finding: Finding | None = None


class Line(NamedTuple):
    """The nodes of one stage that truly come from one source line, in one direction."""

    stage: str | None
    source: str | None
    backward: bool = False


class FindingKey(NamedTuple):
    """What a finding is about, leaving out its op, which another release may spell otherwise."""

    line: Line
    check: str
    field: str | None
    name: str

    def on_any_line(self) -> "FindingKey":
        return self._replace(line=self.line._replace(source=None))


class IndexedCell(FaultCounts[Line]):
    """A cell's nodes and faults, counted by source line and op."""

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self.cell = cell
        self.stages = {stage.name: stage for stage in cell.stages}
        # These two compare a run with the project's records, and say nothing of torch.
        self.findings = [
            finding
            for finding in cell.findings
            if finding.check not in ("snapshot", "known_defect")
        ]
        self.ops: dict[Line, Counter[str]] = defaultdict(Counter)  # of the call nodes
        self._lines: dict[tuple[str | None, ...], Line] = {}
        for stage in cell.stages:
            for graph, node in stage.nodes():
                line = self._lines[stage.name, graph.name, node.name] = line_of(stage, graph, node)
                self.add(line, node.op, node.faulty)
                if node.kind == "call":
                    self.ops[line][node.op] += 1

    def key_of(self, finding: Finding) -> FindingKey:
        named = Line(finding.stage, finding.source)
        line = self._lines.get((finding.stage, finding.graph, finding.node), named)
        name = finding.message if finding.check in _NAMED_BY_MESSAGE else ""
        return FindingKey(line, finding.check, finding.field, name)

    def ran(self, stage: str | None) -> bool:
        """Whether the stage ran to its end: neither it nor one before it raised."""
        if not self.stages:  # a probe
            return True
        found = self.stages.get(stage or "")
        return found is not None and found.raised is None


def line_of(stage: Stage, graph: Graph, node: GraphNode) -> Line:
    frame = node.true_frame or node.frame
    return Line(stage.name, frame.text if frame else None, claims_backward(graph, node))


def is_checked(cell: Cell | None) -> bool:
    return cell is not None and cell.status not in (Status.ERROR, Status.UNSUPPORTED)


def diff_cell(old: Cell | None, new: Cell | None) -> list[CellChange]:
    """List what changed between two results of a cell, either of which may be absent."""
    if old and new and is_checked(old) and is_checked(new):
        return _diff_checked(IndexedCell(old), IndexedCell(new))
    if new and is_checked(new):
        effect: Effect = "fix" if old and old.status is Status.ERROR else "harmless"
        found = (CellChange("regression", finding=finding) for finding in IndexedCell(new).findings)
        return [CellChange(effect, f"checked now, and before {_describe_status(old)}"), *found]
    broke = (
        new is not None
        and new.status is Status.ERROR
        and (not old or old.status is not Status.ERROR)
    )
    if is_checked(old) or broke:
        return [CellChange("regression", f"no longer checked: {_describe_status(new)}")]
    return [CellChange("unchecked", _describe_status(new or old))]


def _describe_status(cell: Cell | None) -> str:
    if cell is None:
        return "not in the report"
    reason = (cell.reason or "").strip().partition("\n")[0]
    return f"{cell.status} ({reason})" if reason else cell.status


def _diff_checked(old: IndexedCell, new: IndexedCell) -> list[CellChange]:
    """List the changes in a cell that both reports checked."""
    appeared, gone = _find_new(old, new), _find_new(new, old)
    replaced = {(new.key_of(finding), finding.op) for finding in appeared}
    # A fault that gave way to another, or whose stage is not reached any more, is not fixed.
    fixed = [
        finding
        for finding in gone
        if new.ran(finding.stage) and (old.key_of(finding), finding.op) not in replaced
    ]
    differences = [CellChange("regression", finding=finding) for finding in appeared]
    differences += (CellChange("fix", finding=finding) for finding in fixed)
    differences += (
        CellChange("regression", finding=finding) for finding in _find_spread(old, new, appeared)
    )
    differences += (CellChange("fix", finding=finding) for finding in _find_spread(new, old, gone))
    if not any(finding.check == "capture" for finding in appeared):  # which says why already
        differences += (
            CellChange("regression", f"no longer checked: {text}")
            for text in _describe_lost(old, new)
        )
    if not any(finding.check == "capture" for finding in gone):
        differences += (
            CellChange("fix", f"checked now: {text}") for text in _describe_lost(new, old)
        )
    differences += (CellChange("harmless", text) for text in _describe_other_ops(old, new))
    if not differences and not agree(old.cell.snapshot, new.cell.snapshot):
        return [CellChange("harmless", "the same ops and verdicts, with other arguments or fields")]
    return differences


def _symptom(finding: Finding) -> tuple[str, str]:
    """Return a finding's kind, and its error's type. Messages are reworded between releases."""
    return finding.kind, str(finding.actual).partition(":")[0] if finding.kind == "raised" else ""


def _find_new(before: IndexedCell, after: IndexedCell) -> list[Finding]:
    """Return the findings of `after` that `before` does not have in any form."""
    earlier: dict[FindingKey, list[Finding]] = defaultdict(list)
    for finding in before.findings:
        earlier[before.key_of(finding)].append(finding)
    unmatched = Counter(
        (before.key_of(finding), _symptom(finding), finding.op) for finding in before.findings
    )
    rest = []
    for finding in after.findings:
        unmatched[identity := (after.key_of(finding), _symptom(finding), finding.op)] -= 1
        if unmatched[identity] < 0:
            rest.append(finding)

    # A fused node may name any of its lines, and take its faults along from one to another.
    departed: Counter[object] = Counter()
    for (key, symptom, op), count in (+unmatched).items():
        left = before.nodes[key.line, op] - after.nodes[key.line, op]
        departed[key.on_any_line(), symptom, op] += max(min(count, left), 0)

    def moved_here(finding: Finding) -> bool:
        key, op = after.key_of(finding), finding.op
        if after.nodes[key.line, op] <= before.nodes[key.line, op]:
            return False
        departed[identity := (key.on_any_line(), _symptom(finding), op)] -= 1
        return departed[identity] >= 0

    return [
        candidate
        for candidate in rest
        if not (
            _is_old_fault(candidate, earlier[after.key_of(candidate)], before, after)
            or moved_here(candidate)
        )
    ]


def _is_old_fault(
    finding: Finding, earlier: list[Finding], before: IndexedCell, after: IndexedCell
) -> bool:
    """Whether `before` had this fault on the same line, in another stage or in other nodes."""
    line, op, check = after.key_of(finding).line, finding.op, finding.field or finding.check
    if finding.node is None:
        return False
    inherited = before.faulty[line, op, check] >= after.faulty[line, op, check] > 0
    if inherited and finding.check != "expect" and all(old.op != op for old in earlier):
        return True  # the node was as faulty, but an earlier stage took the blame
    if after.count_right(line, op, check) < before.count_right(line, op, check):
        return False
    # The same fault on the same line, now in more nodes or in ops that replace the faulty one.
    return any(
        old.op == op or after.nodes[line, old.op] < before.nodes[line, old.op]
        for old in earlier
        if _symptom(old) == _symptom(finding)
    )


def _find_spread(
    before: IndexedCell, after: IndexedCell, appeared: list[Finding]
) -> Iterator[Finding]:
    """Yield a finding for nodes that were right, and now inherit an old fault.

    The report has none for them, since it blames only the stage in which a fault begins.
    """
    blamed = {finding.check for finding in appeared}
    for line, op, check in after.spoiled_since(before):
        if check not in blamed:
            yield Finding(check, "inherited", line.stage, op, line.source, "right", "faulty")


def _describe_lost(before: IndexedCell, after: IndexedCell) -> Iterator[str]:
    """Describe each stage, graph, line and field that `before` checked and `after` does not."""
    for name, stage in before.stages.items():
        if stage.raised:
            continue
        if not after.ran(name):
            yield f"the stage {name}"
        elif graphs := list(_lost_graphs(stage, after.stages[name])):
            yield from dict.fromkeys(f"a {graph.role} graph of {name}" for graph in graphs)
        elif stage.parent is None:
            # Later stages fuse lines away, but what the first does not hold runs in eager.
            lost = _true_lines(stage, *stage.graphs) - _lines(after.stages[name])
            yield from (f"`{line.source}` at {name}" for line in sorted(lost))
    tallies = {
        (coverage.stage, field): tally
        for coverage in after.cell.coverage
        for field, tally in coverage.fields.items()
    }
    for coverage in before.cell.coverage:
        for field, was in coverage.fields.items():
            now = tallies.get((coverage.stage, field))
            if was.correct and now and now.unjudged and not now.correct and not now.faulty:
                yield f"{field} at {coverage.stage}"


def _lost_graphs(before: Stage, after: Stage) -> Iterator[Graph]:
    """Yield the graphs of `before` of which `after` has no line.

    So graphs that were merged into others, as when a graph break goes, are not lost.
    """
    if len(after.graphs) < len(before.graphs):
        kept = _lines(after)
        for graph in before.graphs:
            lines = _true_lines(before, graph)
            if lines and kept.isdisjoint(lines):
                yield graph


def _lines(stage: Stage) -> set[Line]:
    return {line_of(stage, graph, node) for graph, node in stage.nodes()}


def _true_lines(stage: Stage, *graphs: Graph) -> set[Line]:
    calls = ((graph, node) for graph in graphs for node in graph.nodes if node.kind == "call")
    return {line_of(stage, graph, node) for graph, node in calls if node.true_frame}


def _describe_other_ops(old: IndexedCell, new: IndexedCell) -> Iterator[str]:
    """Describe the ops that each source line gained or lost, but not those that only moved."""
    for stage in filter(new.ran, filter(old.ran, old.stages)):
        lines = [line for line in dict.fromkeys([*old.ops, *new.ops]) if line.stage == stage]
        were, are = ([side.ops.get(line, Counter()) for line in lines] for side in (old, new))
        before, after = (
            Counter(op for ops in all_ for op in ops.elements()) for all_ in (were, are)
        )
        fewer, more = set(before - after), set(after - before)
        for was, now in zip(were, are, strict=True):
            removed, added = fewer.intersection(was - now), more.intersection(now - was)
            if removed or added:
                yield _describe_exchange(removed, added)


def _describe_exchange(removed: set[str], added: set[str]) -> str:
    were, are = (", ".join(sorted({*map(short_name, ops)})) for ops in (removed, added))
    if were == are:
        were, are = ", ".join(sorted(removed)), ", ".join(sorted(added))
    if were and are:
        return f"other ops: {are} in place of {were}"
    return f"more ops: {are}" if are else f"fewer ops: {were}"
