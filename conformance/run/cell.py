"""One cell, from a case to its verdict. This runs in a supervised process."""

import linecache
import os
import platform
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from conformance.baselines.defects import Defect, judge_cell
from conformance.baselines.snapshots.text import render_trace
from conformance.data.case import Case, Probe
from conformance.data.errors import (
    HarnessError,
    InputError,
    MissingFeatureError,
    UnsupportedError,
)
from conformance.data.messages import SharedWitness
from conformance.data.plain import json_value, stable_repr
from conformance.data.results import (
    UNJUDGED,
    AccountItem,
    Cell,
    Environment,
    Finding,
    Status,
    encodable,
)
from conformance.data.trace import Trace
from conformance.judge.account import account_for_users_code
from conformance.judge.checking import Checked, check_trace
from conformance.judge.verdict import Question
from conformance.run.loading import load_case
from conformance.run.torch_build import imported_build
from conformance.run.warm import failures_on_unrecorded
from conformance.torch_internals.inductor_cache import damaged_file


@dataclass(frozen=True)
class CellRequest:
    """Which cell to run, and what is needed to judge it."""

    case: str
    pipeline: str
    environment: Environment
    defects: Sequence[Defect] = ()
    # The witnesses of the case's other cells. Unless this is None, the cell sends any new one.
    watched: Sequence[SharedWitness] | None = None
    question: Question = field(default_factory=Question)
    every_origin: bool = False  # faulty nodes get their `right_by_origin`, for a reproducer


def judge_claims(name: str, trace: Trace, sources: dict[str, str], question: Question) -> Cell:
    """Apply the rules to a trace that has no eager run. Its first stage's claims are the truth."""
    began = time.perf_counter()
    checked = check_trace(trace, Case(model=lambda: None, inputs=tuple), question.boundary)
    cell = _make_cell(name, trace, checked)
    seconds = time.perf_counter() - began
    return encodable(replace(cell, sources=cell.sources | sources, seconds=seconds))


def _make_cell(name: str, trace: Trace, checked: Checked) -> Cell:
    """Return what the checks have found as a cell, which has no verdict yet."""
    return Cell(
        name,
        trace.pipeline,
        Status.PASSED,
        findings=checked.findings,
        coverage=checked.coverage,
        stages=checked.stages,
        sources=read_sources(trace, checked.findings),
        account=checked.account,
    )


def device_of(trace: Trace) -> str:
    types = (type_ for _, node in trace.stages[0].nodes() for type_ in node.val or ())
    return "cuda" if any(type_ and type_.device == "cuda" for type_ in types) else "cpu"


def current_environment(device: str) -> Environment:
    """Describe this torch, Python and device, without importing torch."""
    torch, commit = imported_build()
    simulated = device == "cuda" and os.environ.get("CONFORMANCE_SIMULATED_GPU") == "1"
    return Environment(torch, platform.python_version(), device, simulated, commit)


def run_file(path: Path, request: CellRequest) -> Cell:
    return run_cell(partial(load_case, path, request.environment.device), request, str(path))


def run_cell(get_case: Callable[[], Case | Probe], request: CellRequest, origin: str = "") -> Cell:
    """Run and judge the cell in this process. Whatever the case raises is an `error` cell."""
    return encodable(_run_and_judge(get_case, request, origin))


def _run_and_judge(get_case: Callable[[], Case | Probe], request: CellRequest, origin: str) -> Cell:
    empty = Cell(request.case, request.pipeline, Status.ERROR)
    try:
        cell = _run(get_case, request)
    except UnsupportedError as error:
        return _unsupported(request, error)
    except InputError as error:
        named = not origin or str(error).startswith(origin)
        return replace(empty, reason=str(error) if named else f"{origin}: {error}")
    except HarnessError as error:
        return replace(empty, reason=str(error))
    except MemoryError:
        return replace(empty, reason="ran out of memory")
    except Exception:
        return replace(empty, reason=f"a bug in fx-conformance:\n{traceback.format_exc()}")
    return judge_cell(cell, request.defects, request.environment, request.question)


def _unsupported(request: CellRequest, error: UnsupportedError) -> Cell:
    # What only this machine lacks must neither replace a snapshot nor be compared with one.
    text = f"unsupported: {error}\n" if isinstance(error, MissingFeatureError) else None
    return Cell(
        request.case, request.pipeline, Status.UNSUPPORTED, reason=str(error), snapshot=text
    )


def _run(get_case: Callable[[], Case | Probe], request: CellRequest) -> Cell:
    if broken := failures_on_unrecorded(request.environment.torch):
        raise HarnessError("\n".join(broken))
    case = get_case()
    if isinstance(case, Probe):
        return _run_probe(case, request)
    if case.mesh is None or case.mesh.ranks == "fake":
        return _run_case(case, request)
    from conformance.run.ranks.sharded import run_on_ranks

    run = partial(_run_case, request=request)
    return run_on_ranks(case, get_case, run, request.environment.device)


def _run_case(case: Case, request: CellRequest) -> Cell:
    from conformance.capture.plan import planned_stages
    from conformance.capture.tracing import capture_trace
    from conformance.torch_internals.features import require

    device, pipeline = request.environment.device, request.pipeline
    require(case.requires, device)  # a case owes nothing where it says that it cannot run
    try:
        trace = capture_trace(case, pipeline, device, request.watched)
    except UnsupportedError as error:
        owed = account_for_users_code(pipeline, planned_stages(case, pipeline), (), str(error))
        return replace(_unsupported(request, error), account=tuple(owed))
    for stage in trace.stages:
        _require_intact_cache(str(stage.raised))
    checked = check_trace(trace, case, request.question.boundary, every_origin=request.every_origin)
    if request.pipeline == "eager":
        _require_repeatable(checked)
    return replace(
        _make_cell(request.case, trace, checked),
        eager_ops=checked.eager_ops,
        captured_ops=checked.captured_ops,
        snapshot=render_trace(trace, checked),
    )


def _require_intact_cache(error: str) -> None:
    if file := damaged_file(error):
        raise InputError(f"{file} is damaged, as by a build that was stopped: delete it")


def _require_repeatable(checked: Checked) -> None:
    """Raise if the `eager` cell has a finding: the model fails, or differs between runs."""
    for finding in (found for found in checked.findings if found.kind != UNJUDGED):
        if finding.check == "capture":
            raise InputError(f"the model fails in eager: {finding.actual}")
        raise InputError(
            f"two eager runs differ: {finding.message} was {finding.expected}, "
            f"then {finding.actual}"
        )


def read_sources(trace: Trace, findings: Sequence[Finding]) -> dict[str, str]:
    """Read the files that the model ran in, and those of findings and of the user's culprits."""
    files = {frame.file for step in trace.witness.steps for frame in step.frames}
    files |= {finding.file for finding in findings if finding.file and finding.stack}
    culprits = filter(None, (finding.culprit for finding in findings))
    files |= {code.file for code in culprits if code.is_users or Path(code.file).is_absolute()}
    return {file: "".join(linecache.getlines(file)) for file in sorted(files)}


def _run_probe(probe: Probe, request: CellRequest) -> Cell:
    from conformance.capture.tracing import run_probe

    actual, expected = run_probe(probe, request.environment.device), stable_repr(probe.expected)
    _require_intact_cache(actual)
    findings: tuple[Finding, ...] = ()
    if actual != expected:
        wanted, found = json_value(expected), json_value(actual)
        findings = (Finding("expect", "wrong", "probe", expected=wanted, actual=found),)
    cell = Cell(request.case, request.pipeline, Status.PASSED, findings, snapshot=f"{actual}\n")
    return replace(cell, account=(AccountItem("results", "probe", "checked"),))
