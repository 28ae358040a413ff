"""Numbering and explaining a report's causes, alike in `show` and `reproduce`."""

import importlib.util
import linecache
import sys
from collections.abc import Iterator
from pathlib import Path

from conformance.data.errors import InputError
from conformance.data.results import Cell, Finding, Report
from conformance.judge.fields import all_fields, requirement
from conformance.judge.tying.origins import SENTENCES
from conformance.report.causes import Cause
from conformance.report.places import find_ancestors, find_node, list_stages_to
from conformance.report.problems import count_findings, describe_cause, write_headline
from conformance.report.wording import format_culprit, format_frame, indent, label


def write_title(cause: Cause) -> str:
    known = f" [{cause.defect}]" if cause.defect else ""
    return f"{write_headline(cause.findings)} ({count_findings(cause)}){known}"


def list_titles(causes: list[Cause], chosen: int | None) -> Iterator[str]:
    """Yield the title and culprit of each cause, with a `>` before the chosen one."""
    for number, cause in enumerate(causes, 1):
        culprit = cause.findings[0].culprit
        yield f"{'>' if number == chosen else ' '} {number}. {write_title(cause)}"
        yield from [f"     by {format_culprit(culprit)}"] if culprit else []


def choose(causes: list[Cause], number: int) -> Cause:
    """Return the cause with this number, counted from 1."""
    if number > len(causes):
        raise InputError(f"--finding {number}: the causes of this audit end at {len(causes)}")
    return causes[number - 1]


def explain(number: int, cause: Cause, report: Report) -> Iterator[str]:
    """Yield what a summary says of a cause, and then the story of its first finding."""
    heading, lines = describe_cause(cause, write_title(cause), report.defects, report.ratings)
    finding = cause.findings[0]
    if culprit := finding.culprit:
        code = linecache.getline(str(_find_file(culprit.file)), culprit.line).strip()
        lines += label("its code", code) if code else []
    lines += _trace_node(cause.cells[0], finding)
    if required := requirement(finding.check):
        lines += [*label("rule", required.text), *label("basis", required.authority)]
    yield from (f"{number}. {heading[0]}", *indent([*heading[1:], *lines]))


def _trace_node(cell: Cell, finding: Finding) -> Iterator[str]:
    """Yield what the finding's node was in each stage so far, and what it had in the field."""
    node, check = find_node(cell, finding)[1], finding.field or finding.check
    if node is None:
        if names := [stage.name for stage in list_stages_to(cell, finding.stage)]:
            yield from label("stages", " > ".join(names))
        return
    rows = [("eager", format_frame(node.true_frame))] if node.true_frame else []
    for stage, ancestor in find_ancestors(cell, finding.stage, node):
        graph = next(graph.name for graph, other in stage.nodes() if other is ancestor)
        where = "" if graph == "forward" else f", in {graph}"
        rows.append((stage.name, f"{ancestor.name} = {ancestor.op}{where}"))
        if ancestor.tie:
            rows.append(("", f"origin: {SENTENCES[ancestor.tie]}"))
        if field := all_fields().get(check):
            mark = "  <- at fault" if check in ancestor.faulty else ""
            rows.append(("", f"{check}: {field.show(ancestor) or 'nothing'}{mark}"))
    width = max(len(name) for name, _ in rows)
    yield f"the node in each stage of {cell.pipeline}:"
    yield from (f"  {name:<{width}}  {text}" for name, text in rows)


def _find_file(file: str) -> Path:
    """Find a culprit's file, which may be named from the parent of an installed package."""
    torch = importlib.util.find_spec("torch")
    roots = [str(Path(torch.origin).parents[1])] if torch and torch.origin else []
    candidates = (Path(root, file) for root in [*roots, *sys.path])
    return next((path for path in candidates if path.is_file()), Path(file))
