"""A subject's cells, one per pipeline, gathered into a report."""

from collections.abc import Callable, Sequence
from functools import partial

from conformance.auditing.subject import Subject
from conformance.capture.plan import validate
from conformance.checks.rule import added_rules
from conformance.data.results import REPORT_FORMAT, Cell, Report
from conformance.execution.cell import CellRequest, current_environment, run_cell
from conformance.execution.runner import Runner
from conformance.execution.warm import import_torch
from conformance.records.suite import Suite, shipped_cases
from conformance.spec.limits import Limits
from conformance.spec.pipelines import BACKEND_PREFIX, DEFAULT_PIPELINES, check_pipeline_name

RunWork = Callable[[Callable[[], Cell], CellRequest], Cell]


def chosen_pipelines(pipelines: Sequence[str], backends: Sequence[str]) -> tuple[str, ...]:
    for name in pipelines:
        check_pipeline_name(name)
    names = [*pipelines, *(BACKEND_PREFIX + name for name in backends)]
    return tuple(dict.fromkeys(names)) or DEFAULT_PIPELINES


def audit_in_children(
    subject: Subject,
    device: str,
    limits: Limits,
    progress: Callable[[Cell], object] = lambda _cell: None,
) -> Report:
    """Each cell gets a process. This one is set up to fork them, and stays that way."""
    import_torch(device)
    runner = Runner(device, limits)

    def run_work(work: Callable[[], Cell], request: CellRequest) -> Cell:
        cell = runner.run_work(work, request)
        progress(cell)
        return cell

    return audit_with(run_work, subject, device)


def audit_with(run_work: RunWork, subject: Subject, device: str) -> Report:
    _refuse_bad_input(subject, device)
    environment, defects = current_environment(device), Suite(shipped_cases()).defects()
    requests = (CellRequest(subject.name, name, environment, defects) for name in subject.pipelines)
    cells = tuple(run_work(partial(run_cell, subject.case, each), each) for each in requests)
    met = {finding.known for cell in cells for finding in cell.findings}
    summaries = {defect.slug: defect.summary for defect in defects if defect.slug in met}
    return Report(REPORT_FORMAT, environment, cells, defects=summaries)


def _refuse_bad_input(subject: Subject, device: str) -> None:
    """Once, not in each cell. The cells also inherit whatever building the model imports."""
    from conformance.capture.instance import build

    added_rules()
    case = subject.case()
    validate(case)
    build(case, device, None, 0)
