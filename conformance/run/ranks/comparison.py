"""Combining the cells of all ranks, which must have captured the same metadata."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from msgspec.structs import replace

from conformance.data.claims import IndexedStage
from conformance.data.results import Cell, Finding
from conformance.data.trace import Graph, GraphNode, Stage
from conformance.judge.fields import all_fields


def combine(cells: Sequence[Cell]) -> Cell:
    """Rank 0's cell, with what only other ranks found, and with each difference from them."""
    first = cells[0]
    findings = list(first.findings)
    for rank, cell in enumerate(cells[1:], start=1):
        shared = set(map(_fact, first.findings))
        findings += (
            replace(finding, message=f"on rank {rank} {finding.message}".strip(), node=None)
            for finding in cell.findings
            if _fact(finding) not in shared
        )
        message = f"rank {rank} differs from rank 0"
        findings += (
            replace(finding, message=message) for finding in _find_differences(first, cell)
        )
    return replace(first, findings=tuple(findings))


def _fact(finding: Finding) -> object:
    """What two ranks' findings share if they are the same; numbers differ from shard to shard."""
    where = finding.stage, finding.graph, finding.op, finding.line
    return finding.check, finding.field, finding.kind, finding.message, where


def _find_differences(first: Cell, other: Cell) -> Iterator[Finding]:
    """The differences in the earliest stages that have any. Later stages inherit them."""
    theirs = {stage.name: stage for stage in other.stages}
    differing: set[str | None] = set()
    for stage in first.stages:
        inherits = stage.parent in differing
        found = [] if inherits else list(_compare_stage(stage, theirs.get(stage.name, Stage(""))))
        if inherits or found:
            differing.add(stage.name)
        yield from found


def _compare_stage(ours: Stage, theirs: Stage) -> Iterator[Finding]:
    for expected, actual in zip_longest(_outline(ours), _outline(theirs)):
        if expected != actual:
            yield Finding("capture", "differs", ours.name, expected=expected, actual=actual)
            return
    # What a snapshot says of each field. Shapes and generated names rightly differ with the shard.
    texts = {name: field.snapshot for name, field in all_fields().items() if field.snapshot}
    stages = IndexedStage(ours), IndexedStage(theirs)
    for (graph, node), (_, other) in zip(ours.nodes(), theirs.nodes(), strict=True):
        for check, text in texts.items():
            expected, actual = map(", ".join, map(text.words, (node, other), stages))
            if expected != actual:
                yield replace(
                    _make_finding(check, ours, graph, node), expected=expected, actual=actual
                )


def _outline(stage: Stage) -> Iterator[str]:
    return (f"{node.op} in graph {graph.name}" for graph, node in stage.nodes())


def _make_finding(check: str, stage: Stage, graph: Graph, node: GraphNode) -> Finding:
    finding = Finding(check, "differs", stage.name, node.op, graph=graph.name, node=node.name)
    frame = node.true_frame
    if frame is None:
        return finding
    return replace(finding, source=frame.text, file=frame.file, line=frame.line)
