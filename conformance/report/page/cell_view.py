"""All that the page shows of one cell: its findings by cause, and its panes."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from conformance.data.plain import Plain
from conformance.data.results import Cell, Finding
from conformance.report.causes import group_by_cause
from conformance.report.page.rows import Facts, Pane, Place, Row
from conformance.report.page.source_pane import SourcePane
from conformance.report.page.stage_panes import StagePanes
from conformance.report.problems import split_reason, title_groups, write_headline
from conformance.report.stacks import Sign, merge_stacks
from conformance.report.wording import (
    describe_finding,
    format_culprit,
    list_evidence,
    list_origin,
    locate_frame,
    spell_out,
    split_lines,
)

Mark = Literal["new", "unexcused", "known", "drift"]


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
    place: Place | None  # of its node or kernel, or else of its line
    line: int | None  # the row of the source pane
    culprit_line: int | None  # the same, if the culprit is the user's code


class CellView(Plain, frozen=True, omit_defaults=False):
    notice: str
    rerun: str
    causes: list[CauseView]
    findings: list[FindingView]
    panes: list[Pane]
    has_source: bool  # as its first pane


def view_cause(findings: Sequence[Finding], title: str, defects: dict[str, str]) -> CauseView:
    """Describe a cause by its known defect, or else by its culprit and its title."""
    first = findings[0]
    if slug := first.defect:
        headline, summary = spell_out(write_headline(findings)), spell_out(defects.get(slug, ""))
        return CauseView("known", spell_out(slug), headline, summary, first.strict)
    name = format_culprit(first.culprit) if first.culprit else ""
    mark: Mark = "unexcused" if first.cause else "new"
    return CauseView(mark, spell_out(name), spell_out(title), "", is_strict=False)


def view_cell(
    cell: Cell, groups: list[list[Finding]], source: SourcePane, defects: dict[str, str]
) -> CellView:
    """Build the data that the page shows for a cell.

    `groups` are the cell's findings, grouped by the causes of the whole report.
    """
    stages, drift = StagePanes(cell, source.row_of), group_by_cause(cell.drift)
    every = [*groups, *drift]
    causes = [
        view_cause(*titled, defects) for titled in zip(every, title_groups(every), strict=True)
    ]
    causes[len(groups) :] = (replace(cause, mark="drift") for cause in causes[len(groups) :])
    findings = [
        _view_finding(finding, index, cell, source, stages, defects)
        for index, group in enumerate(every)
        for finding in group
    ]
    panes = [source.pane, *stages.panes] if cell.stages else []
    if cell.snapshot and not cell.reason and not any(pane.rows for pane in stages.panes):
        # Eager's ops, or what a probe returned.
        panes.append(Pane("result", [Row(spell_out(line)) for line in split_lines(cell.snapshot)]))
    notices = [cell.remark, "\n".join(split_reason(cell)), cell.output.strip()]
    notice = "\n\n".join(filter(None, notices))
    return CellView(
        spell_out(notice), spell_out(cell.rerun), causes, findings, panes, bool(cell.stages)
    )


def _view_finding(
    finding: Finding,
    cause: int,
    cell: Cell,
    source: SourcePane,
    stages: StagePanes,
    defects: dict[str, str],
) -> FindingView:
    row_of, culprit = source.row_of if stages.panes else {}, finding.culprit
    line = row_of.get((finding.file, finding.line))
    on_line = None if line is None else (0, line)
    frames = [
        FrameView(
            sign,
            spell_out(locate_frame(frame)),
            spell_out(frame.text),
            row_of.get((frame.file, frame.line)),
        )
        for sign, frame in merge_stacks(finding, cell.sources)
    ]
    # The page adds the summary of a defect that its cause is named after.
    summary = "" if finding.defect else defects.get(finding.cause or "", "")
    expected, actual = (stages.rename_nodes(finding, v) for v in (finding.expected, finding.actual))
    evidence = list_evidence(replace(finding, expected=expected, actual=actual), values=not frames)
    facts = (*list_origin(finding, summary), *evidence)
    return FindingView(
        cause,
        spell_out(describe_finding(finding)),
        spell_out(finding.message),
        tuple((name, spell_out(value)) for name, value in facts),
        frames,
        stages.locate(finding) or on_line,
        line,
        row_of.get((culprit.file, culprit.line)) if culprit else None,
    )
