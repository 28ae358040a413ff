"""One cell, indexed by what stays the same from one torch to the next: source lines and ops."""

from collections import Counter, defaultdict
from typing import NamedTuple

from conformance.baselines.faults import FaultCounts
from conformance.data.claims import claims_backward
from conformance.data.results import Cell, Finding
from conformance.data.trace import Graph, GraphNode, Stage

# The checks whose findings have no node, and name what they are about in their message.
_NAMED_BY_MESSAGE = ("outputs", "gradients", "mutations", "expect")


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
