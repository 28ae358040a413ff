"""A subject's cells, one per pipeline, gathered into a report. None of it runs in the caller."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from conformance.auditing.subject import Subject
from conformance.auditing.verdicts import audited
from conformance.basics.errors import InputError
from conformance.basics.notes import listening, tell
from conformance.checks.rule import added_rules
from conformance.data.progress import Progress, Remark
from conformance.data.results import REPORT_FORMAT, Cell, Report
from conformance.execution.caller import forks_at_all, forks_safely
from conformance.execution.cell import CellRequest, current_environment, run_cell
from conformance.execution.isolation import Isolated, run_isolated
from conformance.execution.runner import Runner
from conformance.execution.supervisor import Start
from conformance.execution.together import run_together
from conformance.execution.warm import import_torch
from conformance.records.defects import Defect, summaries_of
from conformance.records.suite import Suite, shipped_cases
from conformance.spec.case import Case
from conformance.spec.limits import Limits
from conformance.spec.pipelines import BACKEND_PREFIX

_UNLIMITED = Limits(math.inf)


@dataclass(frozen=True)
class _Job:
    name: str
    subject: Callable[[], Subject]
    device: str
    limits: Limits
    strict: bool
    defects: Sequence[Defect]
    rehearse: bool = False  # whether a model that fails in eager is to be tried in another way
    remarks: tuple[Remark, ...] = ()

    def case(self) -> Case:
        return self.subject().case()


def audit_in_children(
    subject: Subject,
    device: str,
    limits: Limits,
    *,
    strict: bool = False,
    defects: Sequence[Defect] | None = None,
) -> Report:
    """One process prepares the model, and starts another for each cell.

    The shipped defects apply, unless `defects` gives others.
    """
    defects = Suite(shipped_cases()).defects() if defects is None else defects
    job = _Job(subject.name, lambda: subject, device, limits, strict, defects)
    result = _run(job, "clean fork") if forks_safely(device) else _run_fresh(job)
    if isinstance(result, InputError):
        raise result
    return result


def _run_fresh(job: _Job) -> Report | InputError:
    """Or in a fork after all, for a model that needs what only this process has, such as an op."""
    from conformance.execution.parcel import pack

    subject, can_fork = job.subject(), forks_at_all(job.device)
    backends = [name.removeprefix(BACKEND_PREFIX) for name in subject.pipelines]
    result: Report | InputError
    try:
        parcel = pack(subject, backends)
    except InputError as error:
        result = error
    else:
        result = _run(replace(job, subject=parcel, rehearse=can_fork), "fresh")
    if isinstance(result, Report) or not can_fork:
        return result
    why = str(result).partition("\n")[0]
    remark = Remark(f"the audit ran in a fork, as a fresh interpreter would not do: {why}")
    return _run(replace(job, remarks=(remark,)), "clean fork")


def _run(job: _Job, start: Start) -> Report | InputError:
    result = run_isolated(partial(_coordinate, job), _UNLIMITED, start=start)
    if result.value is None:
        raise _broke(job, result)
    return result.value


def _coordinate(job: _Job) -> Report | InputError:
    import_torch(job.device)
    remarks = list(job.remarks)
    with listening(Remark, remarks.append):
        tell(job.limits)
        if error := _bad_input(job):
            return error
        tell(_UNLIMITED)  # from here on, each cell is held to them
        environment, defects = current_environment(job.device), job.defects
        names = job.subject().pipelines
        cells = tuple(_cells(job, [CellRequest(job.name, n, environment, defects) for n in names]))
    summaries = summaries_of(defects, cells)
    notes = tuple(dict.fromkeys(each.text for each in remarks))
    return Report(REPORT_FORMAT, environment, cells, defects=summaries, notes=notes)


def _cells(job: _Job, requests: Sequence[CellRequest]) -> Iterator[Cell]:
    for ran in run_together(Runner(job.device, job.limits), partial(run_cell, job.case), requests):
        cell = audited(ran, strict=job.strict)
        tell(Progress(cell.pipeline, verdict=f"{cell.status} in {cell.seconds:.1f} s"))
        yield cell


def _bad_input(job: _Job, *, apart: bool = False) -> InputError | None:
    """Found once, not in each cell. The cells also inherit whatever building the model imports."""
    from conformance.capture.validity import try_out

    try:
        added_rules()
        if job.subject().options.get("mesh") and not apart:
            # DTensor's caches would make every rank take itself for the one that filled them.
            start: Start = "fork" if forks_at_all(job.device) else "fresh"
            tried = run_isolated(partial(_bad_input, job, apart=True), _UNLIMITED, start=start)
            return _broke(job, tried) if tried.failure else tried.value
        try_out(job.case, job.device, run=job.rehearse)
    except InputError as error:
        return error
    return None


def _broke(job: _Job, result: Isolated[Any]) -> InputError:
    return InputError(f"preparing {job.name} {result.failure}\n{result.output}".strip())
