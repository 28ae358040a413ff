"""All that the page shows of one cell: its findings by cause, and its panes."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from conformance.data.plain import Plain
from conformance.data.results import Cell, Finding
from conformance.report.causes import by_cause
from conformance.report.page.rows import Facts, Pane, Place, Row
from conformance.report.page.source_pane import SourcePane
from conformance.report.page.stage_panes import StagePanes
from conformance.report.stacks import Sign, frame_place, stack_difference
from conformance.report.wording import (
    cause_headline,
    cause_titles,
    culprit_text,
    finding_facts,
    headline,
    lines_of,
    literal,
    reason_lines,
)

Mark = Literal["new", "known", "drift"]


class CauseView(Plain, frozen=True, omit_defaults=False):
    mark: Mark
    name: str  # the known defect, or the culprit
    headline: str
    summary: str
    is_strict: bool  # it is known, and fails all the same


class FrameView(Plain, frozen=True, omit_defaults=False):
    sign: Sign
    place: str
    text: str
    line: int | None  # the row of the source pane


class FindingView(Plain, frozen=True, omit_defaults=False):
    cause: int
    headline: str
    message: str
    facts: Facts
    frames: list[FrameView]  # of a faulty stack trace, in the place of its two values
    place: Place | None  # of its node, or else of its line
    line: int | None  # the row of the source pane


class CellView(Plain, frozen=True, omit_defaults=False):
    notice: str
    rerun: str
    causes: list[CauseView]
    findings: list[FindingView]
    panes: list[Pane]
    has_source: bool  # as its first pane


def cause_view(findings: Sequence[Finding], title: str, defects: dict[str, str]) -> CauseView:
    """Describe a cause by its known defect, or else by its culprit and its title."""
    first = findings[0]
    if slug := first.defect:
        headline, summary = literal(cause_headline(findings)), literal(defects.get(slug, ""))
        return CauseView("known", literal(slug), headline, summary, first.strict)
    name = culprit_text(first.culprit) if first.culprit else ""
    return CauseView("new", literal(name), literal(title), "", is_strict=False)


def cell_view(
    cell: Cell, groups: list[list[Finding]], source: SourcePane, defects: dict[str, str]
) -> CellView:
    """Build the data that the page shows for a cell.

    `groups` are the cell's findings, grouped by the causes of the whole report.
    """
    stages, drift = StagePanes(cell, source.row_of), by_cause(cell.drift)
    every = [*groups, *drift]
    causes = [cause_view(*each, defects) for each in zip(every, cause_titles(every), strict=True)]
    causes[len(groups) :] = (replace(each, mark="drift") for each in causes[len(groups) :])
    findings = [
        _finding_view(finding, index, cell, source, stages)
        for index, group in enumerate(every)
        for finding in group
    ]
    panes = [source.pane, *stages.panes] if cell.stages else []
    if cell.snapshot and not cell.reason and not any(each.rows for each in stages.panes):
        # Eager's ops, or what a probe returned.
        panes.append(Pane("result", [Row(literal(line)) for line in lines_of(cell.snapshot)]))
    notices = [cell.remark, "\n".join(reason_lines(cell)), cell.output.strip()]
    notice = "\n\n".join(filter(None, notices))
    return CellView(
        literal(notice), literal(cell.rerun), causes, findings, panes, bool(cell.stages)
    )


def _finding_view(
    finding: Finding, cause: int, cell: Cell, source: SourcePane, stages: StagePanes
) -> FindingView:
    line = source.row_of.get((finding.file, finding.line)) if stages.panes else None
    on_line = None if line is None else (0, line)
    frames = [
        FrameView(
            sign,
            literal(frame_place(frame)),
            literal(frame.text),
            source.row_of.get((frame.file, frame.line)) if stages.panes else None,
        )
        for sign, frame in stack_difference(finding, cell.sources)
    ]
    facts = finding_facts(finding, values=not frames)
    return FindingView(
        cause,
        literal(headline(finding)),
        literal(finding.message),
        tuple((name, literal(value)) for name, value in facts),
        frames,
        stages.places.get((finding.stage, finding.graph, finding.node), on_line),
        line,
    )
