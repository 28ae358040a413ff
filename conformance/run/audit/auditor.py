"""Running an audit's cells, one for each pipeline, and gathering them into a report.

No part of the model runs in the caller. One process builds the model once, to find bad input, and
then starts a process for each cell.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, nullcontext
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import click
import msgspec

from conformance.baselines.accepted import defects_with
from conformance.baselines.defects import Defect
from conformance.data.case import Case
from conformance.data.errors import InputError
from conformance.data.messages import Progress, Remark, listening, notify
from conformance.data.options import Limits
from conformance.data.pipelines import BACKEND_PREFIX
from conformance.data.results import REPORT_FORMAT, Cell, Report, Status
from conformance.judge.fields import added_fields, added_rules
from conformance.judge.verdict import Question
from conformance.report.wording import flatten
from conformance.run.audit.criteria import Criteria
from conformance.run.audit.model import AuditedModel
from conformance.run.capacity import usable_cores
from conformance.run.cell import CellRequest, current_environment, run_cell
from conformance.run.devices import require_device
from conformance.run.forking import why_not_fork_caller
from conformance.run.isolation import Process, ProcessResult, run_isolated
from conformance.run.runner import Runner
from conformance.run.side_by_side import run_side_by_side
from conformance.run.warm import import_hooked_modules

T = TypeVar("T")

_FRESH_ADVICE = (
    "the audit needs a fresh interpreter, as {reason}.\n  It only gets what can be pickled or "
    "imported: no locks, patches or custom ops that a script defines.\n  If the model needs "
    "those, set them up in an importable module, and pass a function from it that builds the "
    "model"
)


@dataclass(frozen=True)
class _Job:
    """What the process that coordinates an audit is given."""

    name: str
    audited: Callable[[], AuditedModel]
    pipelines: Sequence[str]
    has_mesh: bool
    device: str
    limits: Limits
    question: Question
    defects: Sequence[Defect]

    def case(self) -> Case:
        return self.audited().case()


def audit_in_children(
    audited: AuditedModel,
    device: str,
    limits: Limits,
    criteria: Criteria,
    *,
    progress: bool = False,
) -> Report:
    """Audit the model in child processes, and return the report. `progress` names each stage."""
    require_device(device)
    job = _Job(
        audited.name,
        lambda: audited,
        audited.pipelines,
        bool(audited.options.get("mesh")),
        device,
        limits,
        criteria.question,
        defects_with(criteria.known),
    )
    reason = why_not_fork_caller()
    with listening(Progress, partial(_print_progress, [])) if progress else nullcontext():
        report = _audit_in_fresh_interpreter(job, reason) if reason else _audit_in_fork(job)
    criteria.require_fields(report)
    return criteria.complete(report, stopped_early=bool(audited.options.get("stop_after")))


def _print_progress(line: list[Progress], note: Progress) -> None:
    """Print a line for each pipeline, and extend it as each stage ends. `line` is its notes."""
    if note in line:  # from another rank, or from a second compilation
        return
    start = "" if line else f"{note.pipeline}:"
    text = f"{start} {note.stage}" if note.stage else f"{start} - {note.verdict}"
    click.echo(flatten(text), nl=not note.stage, err=True)
    line[:] = [*line, note] if note.stage else []


def _audit_in_fork(job: _Job) -> Report:
    # Forked from a new thread, it has none of this one's state, such as `no_grad` or OpenMP's pool.
    fork = partial(Process, partial(_coordinate, job), job.limits.for_start_up(), "fork")
    with closing(_call_in_thread(fork)) as process:
        return _take_report(job, process.result())


def _audit_in_fresh_interpreter(job: _Job, reason: str) -> Report:
    advice = _FRESH_ADVICE.format(reason=reason)
    try:
        work = partial(_coordinate, replace(job, audited=_pickle_model(job)))
        report = _take_report(job, run_isolated(work, job.limits.for_start_up(), start="fresh"))
    except InputError as error:
        raise InputError(f"{error}\nNote: {advice}") from None
    if any(cell.status is Status.ERROR for cell in report.cells):
        return msgspec.structs.replace(report, notes=(*report.notes, advice))
    return report


def _pickle_model(job: _Job) -> Callable[[], AuditedModel]:
    """Pickle the audited model, and return a function that unpickles it."""
    from conformance.run.audit.pickling import pickle_with_settings

    backends = [name.removeprefix(BACKEND_PREFIX) for name in job.pipelines]
    seconds = job.limits.seconds
    try:  # in a thread, since the model's own `__getstate__` may never return
        return _call_in_thread(partial(pickle_with_settings, job.audited(), backends), seconds)
    except TimeoutError:
        raise InputError(f"pickling {job.name} timed out after {seconds:g} s") from None


def _call_in_thread(function: Callable[[], T], seconds: float = math.inf) -> T:
    """Call the function in a new thread that has this one's torch config, or raise TimeoutError."""
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=copy_context().run, args=[call], daemon=True)
    thread.start()
    thread.join(min(seconds, threading.TIMEOUT_MAX))
    return future.result(timeout=0)


def _take_report(job: _Job, outcome: ProcessResult[Report | InputError]) -> Report:
    """Return the coordinating process's report, or raise the error that it ended with."""
    result = outcome.value or _preparing_failed(job, outcome)
    if isinstance(result, InputError):
        raise result
    return result


def _coordinate(job: _Job) -> Report | InputError:
    """Prepare the model, and run its cells. This is the process that the caller starts."""
    try:
        Runner(job.device, job.limits).warm()
    except InputError as error:
        return error
    remarks: list[Remark] = []
    with _building_header(job), listening(Remark, remarks.append):
        own_backends = _prepare(job)
        if isinstance(own_backends, InputError):
            return own_backends
        compiles = not {"dynamo", "inductor"}.isdisjoint(job.pipelines)
        pipelines = dict.fromkeys([*job.pipelines, *(own_backends if compiles else ())])
        notify(Limits(math.inf))  # from here on only cells run, each under the limits
        environment = current_environment(job.device)
        requests = [
            CellRequest(job.name, pipeline, environment, job.defects, question=job.question)
            for pipeline in pipelines
        ]
        cells = tuple(_run_cells(job, requests))
    notes = tuple(dict.fromkeys(remark.text for remark in remarks))
    return Report(REPORT_FORMAT, environment, cells, notes=notes)


def _building_header(job: _Job) -> AbstractContextManager[object]:
    """Build Inductor's C++ header in this context, on the core that is idle until eager has run."""
    from conformance.torch_internals.cpp_builds import build_header

    if job.device != "cpu" or "inductor" not in job.pipelines or usable_cores() == 1:
        return nullcontext()
    return closing(Runner("cpu", job.limits).start(build_header))


def _run_cells(job: _Job, requests: Sequence[CellRequest]) -> Iterator[Cell]:
    import_hooked_modules()
    runner = Runner(job.device, job.limits)
    for cell in run_side_by_side(runner, partial(run_cell, job.case), requests):
        notify(Progress(cell.pipeline, verdict=f"{cell.status} in {cell.seconds:.1f} s"))
        yield cell


def _prepare(job: _Job) -> InputError | tuple[str, ...]:
    """Build the model once under the limits, and return its own backends, or why the input is bad.

    It is built in this process where that is safe, so that the cells inherit its imports.
    """
    # CUDA would not work in the forks of a process that has used it, and DTensor's caches would
    # make every rank take itself for the one that filled them.
    if job.device == "cpu" and not job.has_mesh:
        notify(job.limits)
        return _find_bad_input(job)
    notify(Limits(math.inf))  # the process that builds it has the limits
    outcome = Runner(job.device, job.limits).call(partial(_find_bad_input, job))
    return _preparing_failed(job, outcome) if outcome.value is None else outcome.value


def _find_bad_input(job: _Job) -> InputError | tuple[str, ...]:
    from conformance.run.audit.validity import try_out

    try:
        added_fields()
        added_rules()
        return try_out(job.case, job.device)
    except InputError as error:
        return error


def _preparing_failed(job: _Job, outcome: ProcessResult[Any]) -> InputError:
    return InputError(f"preparing {job.name} {outcome.failure}\n{outcome.output}".strip())
