"""A user's own file of known defects: adding entries to it, and finding those that are stale."""

import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from conformance.baselines.defects import (
    DEFECTS_FILE,
    DEFECTS_FORMAT,
    Defect,
    DefectIndex,
    judge_cell,
    load_defects,
)
from conformance.baselines.drafts import model_name, write_accepted
from conformance.baselines.snapshots.folder import locked
from conformance.baselines.suite import Suite, shipped_cases
from conformance.data.case import as_names
from conformance.data.errors import InputError
from conformance.data.files import write_atomically
from conformance.data.results import Cell, Environment, Report, Status
from conformance.judge.verdict import Question

_NEW_FILE = f"""\
# Findings that fx-conformance accepts. Delete an entry to see its findings again.
format = {DEFECTS_FORMAT}
"""


def defects_with(own: Path | None) -> tuple[Defect, ...]:
    """Return the user's entries, and the shipped ones that they leave in force."""
    return load_defects(own, shipped_cases() / DEFECTS_FILE)


def accept_findings(file: Path, report: Report, question: Question) -> int:
    """Append entries for the report's new findings, and return how many."""
    with locked(file.resolve().parent, writing=True):  # parallel tests may accept into one file
        count = _accept(file, report.cells, defects_with(file), report.environment, question)
        if not file.exists():
            _append(file, [])
    return count


def accept_in_suite(suite: Suite, report: Report) -> int:
    """Append entries for the new findings of a suite's cells to its file, and return how many."""
    file, failed = suite.root / DEFECTS_FILE, [cell for cell in report.cells if cell.unexplained]
    with locked(suite.root, writing=True):
        return sum(
            _accept(file, batch, suite.defects(), report.environment, Question())
            for batch in _split_into_batches(failed)
        )


def _accept(
    file: Path,
    cells: Sequence[Cell],
    defects: Sequence[Defect],
    environment: Environment,
    question: Question,
) -> int:
    failed = (cell for cell in cells if cell.status is Status.FAILED)
    judged = [judge_cell(cell, defects, environment, question) for cell in failed]
    taken = {defect.slug for defect in (*defects, *defects_with(None))}
    folder = file.resolve().parent
    if entries := write_accepted(judged, environment, folder, taken, pinned=not question.is_audit):
        _append(file, entries)
    return len(entries)


def _split_into_batches(cells: list[Cell]) -> Iterator[list[Cell]]:
    """Yield the cells with the rules' findings together, and then those of each case whole.

    One entry serves all cases in which a culprit breaks a rule, but only its own case's
    expectations.
    """
    yield [
        replace(cell, findings=tuple(found for found in cell.findings if found.check != "expect"))
        for cell in cells
    ]
    for case in dict.fromkeys(cell.case for cell in cells):
        yield [cell for cell in cells if cell.case == case]


def _append(file: Path, entries: Sequence[str]) -> None:
    """Append entries to the file, keeping its bytes and using its kind of line end."""
    old = file.read_bytes() if file.exists() else b""
    line_end = b"\r\n" if b"\r\n" in old else b"\r" if b"\r" in old else b"\n"
    start = _NEW_FILE if not old else "" if old.endswith((b"\n", b"\r")) else "\n"
    added = "\n".join([start, *entries]).encode(errors="backslashreplace")
    new = old + added.replace(b"\n", line_end)
    try:
        tomllib.loads("\n".join(line.decode("utf-8-sig") for line in new.splitlines()))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{file} is unchanged: it cannot take more entries ({error}); "
            "write each as a [[defect]] table, and not in a list `defect = [...]`"
        ) from None
    write_atomically(file, new)


def outgrown_entries(file: Path, report: Report) -> Iterator[str]:
    """Yield a note for each entry that matches wrong numbers, but allows a smaller error."""
    defects = load_defects(file, None)
    index = DefectIndex(defects)
    with_wrong_numbers = {
        defect.slug
        for cell in report.cells
        for finding in cell.unexplained
        if finding.size is not None
        for defect, _ in index.matching(finding, cell.case, cell.pipeline)
    }
    for defect in (defect for defect in defects if defect.slug in with_wrong_numbers):
        if any(match.up_to for match in defect.match):
            yield f"the numeric error is now larger than the entry {defect.slug} of {file} accepts"
        else:
            yield (
                f"the entry {defect.slug} of {file} gives no size for the wrong numbers; "
                "delete it, and accept them again with --accept"
            )


def unused_entries(file: Path, report: Report, *, stopped_early: bool) -> Iterator[str]:
    """Yield a note for each entry that could have matched in this audit, and did not."""
    environment, others = report.environment, []
    ended = (Status.ERROR, Status.UNSUPPORTED)  # these did not get far enough to tell
    whole = {cell.pipeline: cell for cell in report.cells if cell.status not in ended}
    defects = load_defects(file, None)
    used = DefectIndex(defects).slugs_in(report.cells)
    for defect in defects:
        cell = whole.get(defect.pipeline)
        applies = defect.affects(environment.torch, environment.device)
        if cell is None or not applies or defect.slug in used:
            continue
        if stopped_early and not _has_reached(defect, cell):
            continue
        if model_name(defect.case) == model_name(cell.case):
            yield f"the entry {defect.slug} of {file} no longer matches a finding; delete it"
        else:
            others.append(defect.slug)
    if others:
        yield f"entries of {file} for other models match no finding here: {', '.join(others)}"


def _has_reached(defect: Defect, cell: Cell) -> bool:
    """Whether the cell ran a stage that the defect names."""
    named = {name for match in defect.match for name in as_names(match.stage)}
    return any(stage.name in named for stage in cell.stages)
