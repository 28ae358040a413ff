"""The differences between two reports, with one entry for each cause. Its JSON form is stored."""

from collections import defaultdict
from collections.abc import Callable, Hashable

from msgspec.structs import replace

from conformance.data.errors import InputError
from conformance.data.plain import Plain
from conformance.data.results import Cell, Environment, Finding, Report
from conformance.report.causes import group_across_cells, quote_error
from conformance.report.diff.cells import CellChange, Effect, diff_cell, is_checked
from conformance.report.wording import join_names, name_event, name_pass

DIFF_FORMAT = 1


class Change(Plain, frozen=True, omit_defaults=False):
    """One cause, and every cell that shows it."""

    summary: str
    cells: tuple[str, ...]  # such as "mutations/row_view [inductor]"
    known: str | None = None  # the slug of the known defect that it is
    example: Finding | None = None  # one of its findings
    fixed_in: tuple[str, ...] = ()  # for a fix of a known defect: the cells that are now free of it
    remains_in: tuple[str, ...] = ()  # the cells that still show it


class Diff(Plain, frozen=True, omit_defaults=False):
    """All changes between two reports, as `--json` stores them."""

    format: int
    old: Environment  # the first side
    new: Environment  # the second side
    compared: int  # the cells that both sides checked
    regressions: tuple[Change, ...]  # what got worse
    fixes: tuple[Change, ...]  # what got better, partial fixes included
    harmless: tuple[Change, ...]  # other changes
    unchecked: tuple[Change, ...]  # the cells that neither side checked


def diff_reports(old: Report, new: Report) -> Diff:
    """Compare two reports cell by cell, and group the changes by cause."""
    before, after = _by_name(old), _by_name(new)
    names = sorted({*before, *after})
    found = [
        (name, change) for name in names for change in diff_cell(before.get(name), after.get(name))
    ]

    def changes(effect: Effect) -> tuple[Change, ...]:
        return _group_changes([(name, change) for name, change in found if change.effect == effect])

    if before.keys().isdisjoint(after):
        raise InputError("the two reports have no cell in common")
    if not any(map(is_checked, (*old.cells, *new.cells))):
        raise InputError(f"neither side checked any cell: {found[0][0]}: {found[0][1].text}")
    return Diff(
        DIFF_FORMAT,
        old.environment,
        new.environment,
        compared=sum(
            is_checked(before.get(name)) and is_checked(after.get(name)) for name in names
        ),
        regressions=changes("regression"),
        fixes=tuple(_with_progress(fix, old, new) for fix in changes("fix")),
        harmless=changes("harmless"),
        unchecked=changes("unchecked"),
    )


def _by_name(report: Report) -> dict[str, Cell]:
    return {cell.name: cell for cell in report.cells}


def _with_progress(fix: Change, old: Report, new: Report) -> Change:
    slug = fix.example and (fix.example.known or fix.example.cause)
    if not slug:
        return fix
    fixed, remaining = defect_progress(slug, old, new)
    return replace(fix, fixed_in=fixed, remains_in=remaining)


def defect_progress(slug: str, old: Report, new: Report) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Name the cells in which a known defect is wholly fixed, and those in which it remains."""
    before = _by_name(old)
    fixed: list[str] = []
    remaining: list[str] = []
    for name, cell in _by_name(new).items():
        was = before.get(name)
        if cell.shows(slug):
            remaining.append(name)
        elif was and was.shows(slug) and is_checked(cell):
            # The new side may know the same fault by no name, or have another in its place.
            gone = [change.finding for change in diff_cell(was, cell) if change.effect == "fix"]
            its_own = [
                finding for finding in was.findings if slug in (finding.known, finding.cause)
            ]
            (fixed if all(finding in gone for finding in its_own) else remaining).append(name)
    return tuple(fixed), tuple(remaining)


def _group_changes(found: list[tuple[str, CellChange]]) -> tuple[Change, ...]:
    findings = [(name, change.finding) for name, change in found if change.finding]
    cells_by_text: dict[str, dict[str, None]] = defaultdict(dict)
    for name, change in found:
        if not change.finding:
            cells_by_text[change.text][name] = None
    changes = [
        *map(_change, group_across_cells(findings, _lost_together(findings))),
        *(Change(text, tuple(cells)) for text, cells in cells_by_text.items()),
    ]
    return tuple(sorted(changes, key=lambda change: (not change.example, -len(change.cells))))


def _lost_together(findings: list[tuple[str, Finding]]) -> Callable[[str, Finding], Hashable]:
    """Return a `symptom` function under which all fields that one node loses are one change."""
    checks = defaultdict(set)
    for name, finding in findings:
        if not finding.defect:
            checks[_place(name, finding)].add(finding.field or finding.check)
    return lambda name, finding: frozenset(checks[_place(name, finding)])


def _place(cell: str, finding: Finding) -> object:
    return cell, finding.stage, finding.graph, finding.node, finding.kind


def _change(group: list[tuple[str, Finding]]) -> Change:
    cells = tuple(dict.fromkeys(name for name, _ in group))
    findings = [finding for _, finding in group]
    return Change(_summarise(findings), cells, findings[0].defect, findings[0])


def _summarise(findings: list[Finding]) -> str:
    """Describe findings, as in `annotations, stack_trace missing at post_grad on OP`."""
    first = findings[0]
    checks = ", ".join(sorted({finding.field or finding.check for finding in findings}))
    kinds = " or ".join(sorted({finding.kind for finding in findings}))
    stages, ops = (
        join_names(finding.stage for finding in findings),
        join_names(finding.op for finding in findings),
    )
    words = [
        name_event(checks, kinds),
        f"at {stages}" if stages else "",
        f"on {ops}" if ops else "",
    ]
    if first.inductor_pass and all(
        finding.inductor_pass == first.inductor_pass for finding in findings
    ):
        words.append(f"({name_pass(first)})")
    if first.culprit and not first.defect:
        words.append(f"by {first.culprit.function}")
    return ": ".join(filter(None, [" ".join(filter(None, words)), quote_error(first)]))
