"""Combining the cells of all ranks, which must have captured the same metadata."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from msgspec.structs import replace

from conformance.data.claims import provenance, provenance_text
from conformance.data.plain import annotation_text
from conformance.data.results import Cell, Finding
from conformance.data.trace import Graph, GraphNode, Stage

# By check. Shapes, arguments and generated names rightly differ with the shard that a rank holds.
_CLAIMS: dict[str, Callable[[GraphNode], object]] = {
    "annotations": lambda node: annotation_text(node.annotation),
    "stack_trace": lambda node: node.frame and f"{node.frame.text} (line {node.frame.line})",
    "module_stack": lambda node: [module.path for module in node.module_calls],
    "source_fn": lambda node: node.function,
    "autograd_pairing": lambda node: [node.tag, node.original_aten, node.accumulates],
    "provenance": lambda node: [provenance_text(source) for source in provenance(node)],
    "static_inputs": lambda node: node.static,
    "descriptors": lambda node: list(node.descriptors),
}


def combine(cells: Sequence[Cell]) -> Cell:
    """Rank 0's cell, with what only other ranks found, and with each difference from them."""
    first = cells[0]
    findings = list(first.findings)
    for rank, cell in enumerate(cells[1:], start=1):
        shared = set(map(_fact, first.findings))
        findings += (
            replace(each, message=f"on rank {rank} {each.message}".strip(), node=None)
            for each in cell.findings
            if _fact(each) not in shared
        )
        message = f"rank {rank} differs from rank 0"
        findings += (replace(each, message=message) for each in _differences(first, cell))
    return replace(first, findings=tuple(findings))


def _fact(finding: Finding) -> object:
    """What two ranks' findings share if they are the same; numbers differ from shard to shard."""
    where = finding.stage, finding.graph, finding.op, finding.line
    return finding.check, finding.field, finding.kind, finding.message, where


def _differences(first: Cell, other: Cell) -> Iterator[Finding]:
    """The differences in the earliest stages that have any. Later stages inherit them."""
    theirs = {stage.name: stage for stage in other.stages}
    differing: set[str | None] = set()
    for stage in first.stages:
        inherits = stage.parent in differing
        found = [] if inherits else list(_in_stage(stage, theirs.get(stage.name, Stage(""))))
        if inherits or found:
            differing.add(stage.name)
        yield from found


def _in_stage(ours: Stage, theirs: Stage) -> Iterator[Finding]:
    for expected, actual in zip_longest(_outline(ours), _outline(theirs)):
        if expected != actual:
            yield Finding("capture", "differs", ours.name, expected=expected, actual=actual)
            return
    for (graph, node), (_, other_node) in zip(ours.nodes(), theirs.nodes(), strict=True):
        for check, claim in _CLAIMS.items():
            if claim(node) != claim(other_node):
                finding = _about(check, ours, graph, node)
                yield replace(finding, expected=claim(node), actual=claim(other_node))


def _outline(stage: Stage) -> Iterator[str]:
    return (f"{node.op} in graph {graph.name}" for graph, node in stage.nodes())


def _about(check: str, stage: Stage, graph: Graph, node: GraphNode) -> Finding:
    finding = Finding(check, "differs", stage.name, node.op, graph=graph.name, node=node.name)
    frame = node.true_frame
    if frame is None:
        return finding
    return replace(finding, source=frame.text, file=frame.file, line=frame.line)
