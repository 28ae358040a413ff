"""What an audit or a watch holds the user's program to, and the report that follows from that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from conformance.baselines.accepted import (
    accept_findings,
    defects_with,
    outgrown_entries,
    unused_entries,
)
from conformance.baselines.defects import judge_cell
from conformance.baselines.ratings import add_defects
from conformance.data.errors import InputError
from conformance.data.results import Cell, Report
from conformance.judge.census import CENSUS, OWN_KEYS
from conformance.judge.named_fields import require_annotated, require_judgeable, require_present
from conformance.judge.verdict import Question
from conformance.report.wording import format_count

UNLISTED_KEY = "no rule checks this torch's node.meta key"


@dataclass(frozen=True)
class Criteria:
    """The options `--strict`, `--only`, `--known`, `--accept` and `--boundary`."""

    strict: bool = False
    only: Sequence[str] = ()
    known: Path | None = None
    accept: bool = False
    boundary: Sequence[str] = ()

    def __post_init__(self) -> None:
        for option, names in (("only", self.only), ("boundary", self.boundary)):
            if isinstance(names, str) or not all(isinstance(name, str) for name in names):
                raise InputError(f"`{option}` takes a list of names, not {names!r}")
        require_judgeable(self.only)
        if self.accept and self.known is None:
            raise InputError(
                "accepting findings needs a file to keep them in: name it with --known"
            )
        if self.accept and self.strict:
            raise InputError(
                "--strict and --accept cannot be combined; to use your own entries without the "
                f"shipped ones, write `inherit = false` at the top of {self.known}"
            )
        if self.known and not self.accept and not self.known.exists():
            raise InputError(f"{self.known}: no such file; --accept creates it")

    @property
    def question(self) -> Question:
        only, boundary = (tuple(dict.fromkeys(names)) for names in (self.only, self.boundary))
        return Question(True, self.strict, only, boundary)

    def require_fields(self, report: Report) -> None:
        """Raise an InputError for a name in `only` or `boundary` that no node has."""
        if not any(cell.status.is_bad for cell in report.cells):  # else it may have ended early
            require_present(self.only, report.cells)
            require_annotated(self.boundary, report.cells)

    def complete(self, report: Report, *, stopped_early: bool = False) -> Report:
        """Accept the new findings if asked to, and add the defects' summaries and the notes."""
        notes = [*report.notes, *_notes_on_keys(report.cells)]
        if self.known and self.accept:
            report, note = self._accept(report, self.known)
            notes.append(note)
        if self.known:
            notes += outgrown_entries(self.known, report)
            notes += unused_entries(self.known, report, stopped_early=stopped_early)
        report = add_defects(report, defects_with(self.known))
        only, boundary = self.question.only, self.question.boundary
        return replace(report, notes=tuple(notes), audited=True, only=only, boundary=boundary)

    def _accept(self, report: Report, known: Path) -> tuple[Report, str]:
        """Add the new findings to the file. Return the report with them as known, and a note."""
        added, defects = accept_findings(known, report, self.question), defects_with(known)
        cells = tuple(
            judge_cell(cell, defects, report.environment, self.question)
            if cell.status.is_bad
            else cell
            for cell in report.cells
        )
        entries = format_count(added, "entry")
        note = f"added {entries} to {known}" if added else f"there was nothing to add to {known}"
        return replace(report, cells=cells), note


def _notes_on_keys(cells: Sequence[Cell]) -> Iterator[str]:
    """Yield a note on the keys of `meta` that have no rule: torch's, and the user's lost ones."""

    def keys_of(check: str) -> list[str]:
        return sorted({f.message for cell in cells for f in cell.ignored if f.check == check})

    yield from (f"{UNLISTED_KEY} {key!r}" for key in keys_of(CENSUS))
    if lost := keys_of(OWN_KEYS):
        yield (
            f"later stages drop {', '.join(map(repr, lost))} from node.meta. Torch "
            'keeps your keys only inside meta["custom"]. To fail on the loss, use --only KEY'
        )
