"""A watch from its beginning to its report: its folder, and the environment that names it."""

import dataclasses
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from conformance.baselines.accepted import defects_with
from conformance.baselines.defects import judge_cell
from conformance.data.results import REPORT_FORMAT, Cell, Environment, Report, Status
from conformance.run.audit.criteria import Criteria
from conformance.run.cell import current_environment
from conformance.run.warm import failures_on_unrecorded
from conformance.run.watch.process import FOLDER_VARIABLE
from conformance.run.watch.spool import Spooled, read_all

_STARTUP = Path(__file__).with_name("startup")


class Watch:
    """One watch, over any number of processes."""

    def __init__(self, folder: Path, criteria: Criteria) -> None:
        self.folder = folder
        # The program may change directory.
        known = criteria.known and criteria.known.absolute()
        self._criteria = dataclasses.replace(criteria, known=known)
        self._defects = defects_with(known)

    def variables(self) -> dict[str, str]:
        """Return the environment variables that make a Python process take part."""
        paths = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
        return {FOLDER_VARIABLE: str(self.folder), "PYTHONPATH": os.pathsep.join(paths)}

    def report(self, notes: Sequence[str] = ()) -> Report:
        """Make the report of all that was compiled."""
        spooled = list(read_all(self.folder))
        environment = current_environment("cuda" if any(e.on_cuda for e in spooled) else "cpu")
        cells = [self._judge(found, environment) for found in _with_distinct_names(spooled)]
        cells += _self_test(environment) if cells else []
        said = [*notes, *_shared_notes(spooled)] if cells else notes
        return self._criteria.complete(
            Report(
                REPORT_FORMAT,
                environment,
                tuple(cells),
                notes=tuple(dict.fromkeys(said)),
                watched=True,
            )
        )

    def _judge(self, spooled: Spooled, environment: Environment) -> Cell:
        """Give a compilation its verdict, by the known defects of its own torch and device."""
        own = replace(environment, torch=spooled.torch or environment.torch)
        own = own if spooled.on_cuda else replace(own, device="cpu", simulated=False)
        return judge_cell(spooled.cell, self._defects, own, self._criteria.question)


@contextmanager
def new_watch(criteria: Criteria) -> Iterator[Watch]:
    """Make a watch whose folder lasts for this context."""
    with tempfile.TemporaryDirectory(
        prefix="conformance-watch-", ignore_cleanup_errors=True
    ) as made:
        yield Watch(Path(made), criteria)


def _with_distinct_names(spooled: Iterable[Spooled]) -> Iterator[Spooled]:
    counts: Counter[str] = Counter()
    for each in spooled:
        name = each.cell.case
        counts[name] += 1
        numbered = replace(each.cell, case=f"{name} #{counts[name]}")
        yield each if counts[name] == 1 else replace(each, cell=numbered)


def _shared_notes(spooled: Sequence[Spooled]) -> Iterator[str]:
    """Yield each note, with the number of compilations that it is about unless that is all."""
    for note, count in Counter(note for each in spooled for note in each.notes).items():
        yield (
            note if count == len(spooled) else f"in {count} of {len(spooled)} compilations, {note}"
        )


def _self_test(environment: Environment) -> list[Cell]:
    """Return a broken cell if this torch is not recorded, and lacks something that we hook."""
    reason = "\n".join(failures_on_unrecorded(environment.torch))
    return [Cell("the watch itself", "watch", Status.ERROR, reason=reason)] if reason else []
