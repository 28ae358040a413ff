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
from conformance.data.results import (
    REPORT_FORMAT,
    UNJUDGED,
    AccountItem,
    Cell,
    Environment,
    Finding,
    Report,
    Status,
    encodable,
)
from conformance.data.trace import Stage, Trace, Witness
from conformance.judge.uses import join_uses
from conformance.run.audit.criteria import Criteria
from conformance.run.cell import current_environment, device_of, judge_claims
from conformance.run.warm import failures_on_unrecorded
from conformance.run.watch.children import finding_escaped
from conformance.run.watch.process import FOLDER_VARIABLE
from conformance.run.watch.spool import CellStart, Entry, GraphBreak, OwnError, Restart, Spool, Use

_STARTUP = Path(__file__).with_name("startup")
_BREAKS_NAMED = 3


class Watch:
    """One watch, over any number of processes."""

    def __init__(self, spool: Spool, criteria: Criteria) -> None:
        self.spool = spool
        # The program may change directory.
        known = criteria.known and criteria.known.absolute()
        self._criteria = dataclasses.replace(criteria, known=known)
        self._defects = defects_with(known)
        self._escaped: dict[int, str] = {}

    def variables(self) -> dict[str, str]:
        """Return the environment variables that make a Python process take part."""
        paths = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
        return {FOLDER_VARIABLE: str(self.spool.folder), "PYTHONPATH": os.pathsep.join(paths)}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Go around the program, to find the child processes that escape."""
        with finding_escaped(self.spool) as self._escaped:
            yield

    def report(self) -> Report:
        """Judge all that the program has spooled."""
        spooled = self.spool.read()
        others = spooled.pop("", [])
        followed = [entries for entries in spooled.values() if _has_graph(entries)]
        traces = list(map(_make_trace, followed))
        environment = current_environment("cuda" if "cuda" in map(device_of, traces) else "cpu")
        cells = [self._judge(*pair, environment) for pair in zip(followed, traces, strict=True)]
        errors = [entry.text for entry in others if isinstance(entry, OwnError)]
        errors = errors[:1] or list(failures_on_unrecorded(environment.torch) if cells else ())
        broken = [Cell("the watch itself", "watch", Status.ERROR, reason="\n".join(errors))]
        cells = [*_number_apart([*cells, *self._unseen()]), *(broken if errors else ())]
        notes = tuple(_describe_breaks(others))
        report = Report(REPORT_FORMAT, environment, tuple(cells), notes=notes, watched=True)
        return self._criteria.complete(report)

    def _judge(self, entries: list[Entry], trace: Trace, environment: Environment) -> Cell:
        """Give a cell its verdict, by the known defects of its own torch and device."""
        start, first, *_ = entries
        assert isinstance(start, CellStart) and isinstance(first, Use)
        cell = judge_claims(start.name, trace, first.sources, self._criteria.question)
        own = replace(environment, torch=start.torch)
        own = own if device_of(trace) == "cuda" else replace(own, device="cpu", simulated=False)
        return judge_cell(cell, self._defects, own, self._criteria.question)

    def _unseen(self) -> Iterator[Cell]:
        """Yield a failed cell for each process whose graphs we may not have seen."""
        for name in self.spool.list_unfinished():
            why = "its process ended during a compilation, or before an edited graph was used"
            yield _unjudged(name, why)
        for command in self._escaped.values():
            why = (
                "it uses torch but was not watched: it did not inherit PYTHONPATH, or cannot "
                "import fx-conformance"
            )
            yield _unjudged(f"the child process `{command}`", why)


@contextmanager
def new_watch(criteria: Criteria) -> Iterator[Watch]:
    """Make a watch whose folder lasts for this context."""
    with tempfile.TemporaryDirectory(
        prefix="conformance-watch-", ignore_cleanup_errors=True
    ) as folder:
        yield Watch(Spool(Path(folder)), criteria)


def _has_graph(entries: list[Entry]) -> bool:
    kinds = set(map(type, entries))
    return Use in kinds and Restart not in kinds


def _make_trace(entries: list[Entry]) -> Trace:
    start = entries[0]
    assert isinstance(start, CellStart)
    stages = join_uses(entry.stage for entry in entries if isinstance(entry, Use))
    pipeline = _name_pipeline(start.pipeline, stages)
    return Trace(pipeline, Witness(traits=start.traits), tuple(stages), is_watched=True)


def _name_pipeline(first: str, stages: Sequence[Stage]) -> str:
    """Name a cell's pipeline after Inductor if it got that far, and else after its tracer."""
    repeated = {repeat for stage in stages for repeat in stage.repeats}
    reached = (name for name in ("aot_inductor", "inductor") if f"{name}:post_grad" in repeated)
    return next(reached, first)


def _unjudged(name: str, why: str) -> Cell:
    finding = Finding("capture", UNJUDGED, expected="graphs that can be checked", actual=why)
    account = (AccountItem("nodes", "its graphs", "open", why),)
    return encodable(Cell(name, "watch", Status.FAILED, (finding,), account=account))


def _number_apart(cells: Iterable[Cell]) -> Iterator[Cell]:
    counts: Counter[str] = Counter()
    for cell in cells:
        counts[cell.case] += 1
        turn = counts[cell.case]
        yield cell if turn == 1 else replace(cell, case=f"{cell.case} #{turn}")


def _describe_breaks(entries: list[Entry]) -> Iterator[str]:
    places = list(dict.fromkeys(e.place for e in entries if isinstance(e, GraphBreak)))
    if places:
        count = "1 graph break" if len(places) == 1 else f"{len(places)} graph breaks"
        more = " and elsewhere" if places[_BREAKS_NAMED:] else ""
        yield f"Dynamo made {count}, at {', '.join(places[:_BREAKS_NAMED])}{more}"
