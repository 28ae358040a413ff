"""Explaining one finding: the culprit's code, the node in each stage, and the broken rule."""

from collections.abc import Iterator

from conformance.data.results import Cell, Finding
from conformance.judge.fields import all_fields, requirement
from conformance.judge.tying.origins import SENTENCES
from conformance.report.paths import short_path
from conformance.report.places import node_ancestors, place_of, stages_to
from conformance.report.wording import labelled


def explanation(cell: Cell, finding: Finding, culprits_line: str) -> Iterator[str]:
    if culprits_line:
        yield from labelled("its code", culprits_line)
    yield from _history(cell, finding)
    if required := requirement(finding.check):
        yield from labelled("requires", required.text)
        yield from labelled("word", required.authority)


def _history(cell: Cell, finding: Finding) -> Iterator[str]:
    """Yield what the finding's node was in each stage so far, and what it had in the field."""
    node, check = place_of(cell, finding)[1], finding.field or finding.check
    if node is None:
        if names := [each.name for each in stages_to(cell, finding.stage)]:
            yield from labelled("way", f"{' > '.join(names)}; it is about no one node")
        return
    rows: list[tuple[str, str]] = []
    if frame := node.true_frame:
        rows.append(("eager", f"{frame.text}  ({short_path(frame.file)}:{frame.line})"))
    for stage, each in node_ancestors(cell, finding.stage, node):
        graph = next(graph.name for graph, other in stage.nodes() if other is each)
        where = "" if graph == "forward" else f", in {graph}"
        rows.append((stage.name, f"{each.name} = {each.op}{where}"))
        if each.tie:
            rows.append(("", f"tie: {SENTENCES[each.tie]}"))
        if field := all_fields().get(check):
            mark = "  <- at fault" if check in each.faulty else ""
            rows.append(("", f"{check}: {field.show(each) or 'nothing'}{mark}"))
    width = max(len(name) for name, _ in rows)
    yield f"way through {cell.pipeline}:"
    yield from (f"  {name:<{width}}  {text}" for name, text in rows)
