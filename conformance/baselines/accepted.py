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
from conformance.baselines.drafts import accepted_defects, model_name
from conformance.baselines.snapshots.folder import locked
from conformance.baselines.suite import Suite, shipped_cases
from conformance.data.case import as_names
from conformance.data.errors import InputError
from conformance.data.files import write_atomically
from conformance.data.results import Cell, Report, Status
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
    folder, environment = file.resolve().parent, report.environment
    with locked(folder, writing=True):  # parallel tests may all accept into one file
        defects = defects_with(file)
        failed = (cell for cell in report.cells if cell.status is Status.FAILED)
        cells = [judge_cell(cell, defects, environment, question) for cell in failed]
        taken = {each.slug for each in (*defects, *defects_with(None))}
        entries = accepted_defects(cells, environment, folder, taken)
        if entries or not file.exists():
            _append(file, entries)
    return len(entries)


def accept_in_suite(suite: Suite, report: Report) -> int:
    """Append entries for the new findings of a suite's cells to its file, and return how many."""
    file, environment, count = suite.root / DEFECTS_FILE, report.environment, 0
    with locked(suite.root, writing=True):
        for batch in _batches([cell for cell in report.cells if cell.status is Status.FAILED]):
            defects = suite.defects()
            cells = [judge_cell(cell, defects, environment, Question()) for cell in batch]
            taken = {each.slug for each in (*defects, *defects_with(None))}
            if entries := accepted_defects(cells, environment, suite.root, taken, pinned=True):
                _append(file, entries)
                count += len(entries)
    return count


def _batches(cells: list[Cell]) -> Iterator[list[Cell]]:
    """Yield the cells with the rules' findings together, and then those of each case whole.

    One entry serves all cases in which a culprit breaks a rule, but only its own case's
    expectations.
    """
    yield [replace(c, findings=tuple(f for f in c.findings if f.check != "expect")) for c in cells]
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
        tomllib.loads("\n".join(each.decode("utf-8-sig") for each in new.splitlines()))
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
        for each in cell.unexplained
        if each.size is not None
        for defect, _ in index.matching(each, cell.case, cell.pipeline)
    }
    for defect in (each for each in defects if each.slug in with_wrong_numbers):
        if any(each.up_to for each in defect.match):
            yield f"the error has outgrown the entry {defect.slug} of {file}, which accepted it"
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
        if stopped_early and not _reached(defect, cell):
            continue
        if model_name(defect.case) == model_name(cell.case):
            yield f"the entry {defect.slug} of {file} no longer matches a finding; delete it"
        else:
            others.append(defect.slug)
    if others:
        yield f"entries of {file} for other models match no finding here: {', '.join(others)}"


def _reached(defect: Defect, cell: Cell) -> bool:
    """Whether the cell ran a stage that the defect names."""
    named = {name for match in defect.match for name in as_names(match.stage)}
    return any(stage.name in named for stage in cell.stages)
