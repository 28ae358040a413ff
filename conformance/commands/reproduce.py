import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import click

from conformance.baselines.accepted import defects_with
from conformance.baselines.suite import Suite, find_case, shipped_cases
from conformance.commands import _causes
from conformance.commands import _shared as shared
from conformance.commands._audit_options import (
    audit_options,
    names_model,
    read_model,
    refuse_model_options,
    take_criteria,
)
from conformance.commands._cases import default_cases, named_case
from conformance.data.errors import InputError, unknown
from conformance.data.files import write_atomically
from conformance.data.messages import Remark, listening
from conformance.data.options import Limits
from conformance.data.pipelines import PROBE, check_pipeline_name
from conformance.data.results import Cell, Environment, Finding, Report, Status
from conformance.report import file_kinds
from conformance.report.causes import causes_of
from conformance.report.file_kinds import Kind
from conformance.report.wording import counted, headline, literal
from conformance.reproduce.bug_report import REPORT_START, bug_report
from conformance.reproduce.case_file import CASE_START
from conformance.reproduce.script import (
    Interpreter,
    WrittenScript,
    require_driver,
    why_not_reproduced,
    write_script,
)
from conformance.reproduce.search import MOST_LINES, AuditFinding, Reproducer, smallest
from conformance.reproduce.torch_test import OWNERS, why_not_failing, write_test
from conformance.run.audit.auditor import audit_in_children
from conformance.run.audit.progress import showing_progress
from conformance.run.cell import CellRequest, current_environment
from conformance.run.devices import require_device
from conformance.run.releases.interpreters import check_torch, interpreter_for, with_torch_of
from conformance.run.runner import Runner
from conformance.run.warm import import_torch

_CASE = shared.Output(Kind("a shrunk case", rf'"""[^"]*{CASE_START}'))
_TEST = shared.Output(Kind("a test", re.escape(OWNERS) + file_kinds.SCRIPT.start))
_REPORT = shared.Output(Kind("a bug report", REPORT_START))


@dataclass(frozen=True)
class _Job:
    number: int | None
    defect: str | None
    test: Path | None
    output: Path | None
    case_file: Path | None
    report: Path | None
    releases: tuple[str, ...]
    environment: Environment
    limits: Limits


@click.command("reproduce")
@click.argument("case", metavar="[CASE|FILE.py:FUNCTION]", required=False)
@click.option(
    "--defect", metavar="SLUG", help="This known defect; by default in the cell that pins it."
)
@click.option(
    "--finding",
    "number",
    type=click.IntRange(min=1),
    metavar="N",
    help="Which of a case's findings, or of a model's causes; by default the first new one.",
)
@click.option("-o", "output", type=shared.SCRIPT, help="Write the script here, not to stdout.")
@click.option(
    "--test", type=_TEST, help="Also write a TestCase in torch's style, of the whole cause."
)
@click.option("--case", "case_file", type=_CASE, help="Also write the shrunk model as a case file.")
@click.option("--report", type=_REPORT, help="Also write a bug report, in Markdown.")
@click.option(
    "--release",
    "releases",
    multiple=True,
    metavar="VERSION|PYTHON",
    help="Also run the script on that torch; repeatable.",
)
@audit_options
def command(
    case: str | None,
    defect: str | None,
    number: int | None,
    output: Path | None,
    test: Path | None,
    case_file: Path | None,
    report: Path | None,
    releases: tuple[str, ...],
    device: str,
    timeout: float,
    memory: int | None,
    **options: Any,
) -> None:
    """Write a script that needs only torch and fails on a finding.

    CASE is an id or a file, and needs one --pipeline. A model is named as for `audit`, takes its
    options, and is cut down to the calls that matter.

    The script is run. The exit status is 1 if it does not fail as the finding says, or if a
    model's is not small.
    """
    if defect and number:
        raise click.UsageError("--defect and --finding both choose a finding; give one.")
    if case is None:
        case, pipeline = _pin(defect)
        options["pipelines"] = options["pipelines"] or (pipeline,)
    for each in releases:
        check_torch(each)
    require_device(device)
    environment, limits = current_environment(device), Limits(timeout, memory)
    job = _Job(number, defect, test, output, case_file, report, releases, environment, limits)
    is_done = (_from_model if names_model(case) else _from_case)(case, options, job)
    raise SystemExit(0 if is_done else 1)


def _pin(slug: str | None) -> tuple[str, str]:
    """Return the case file and the pipeline of the cell that pins a known defect."""
    if slug is None:
        raise click.UsageError("Name a case, a model or a --defect.")
    suites = (Suite(shipped_cases()), Suite.around(default_cases(err=True)))
    pins = {each.slug: (suite, each) for suite in suites for each in suite.own_defects()}
    if slug not in pins:
        raise unknown("known defect", slug, pins)
    suite, defect = pins[slug]
    return str(find_case(defect.case, suite)[0]), defect.pipeline


def _from_case(case: str, options: dict[str, Any], job: _Job) -> bool:
    """Write the script for a finding of a case, and return whether it fails as it should."""
    refuse_model_options([*options.keys() - {"pipelines"}, "case_file"])
    if not options["pipelines"]:
        raise click.UsageError("Missing option '--pipeline'.")
    pipeline = options["pipelines"][-1]
    file, suite = named_case(case, err=True)
    if job.output and job.output.resolve() == file.resolve():
        raise InputError(f"{job.output} is the case itself; name another file with -o")
    if pipeline != PROBE:
        check_pipeline_name(pipeline)
    request = CellRequest(suite.case_id(file), pipeline, job.environment, suite.defects())
    cell = Runner(job.environment.device, job.limits).run(file, request)
    finding = _choose(cell, job.number, job.defect)
    script = write_script(file, cell, finding, job.environment)
    _write(script, job)
    if miss := why_not_reproduced(script, finding, job.limits.seconds):
        _note(f"the script does not show the finding: {miss}")
        return False
    _report_success(script, finding, job)
    return job.test is None or _write_test(file, cell, finding, job, job.test)


def _write_test(file: Path, cell: Cell, finding: Finding, job: _Job, target: Path) -> bool:
    """Write the test of a finding's cause, and return whether it fails as it should."""
    test = write_test(file, cell, finding, job.environment)
    write_atomically(target, test.text)
    for each in test.left_out:
        _note(f"the test cannot assert this finding of the same cause: {headline(each)}")
    miss = why_not_failing(test, job.limits.seconds)
    checks = counted(len(test.asserted), "check")
    _note(f"the test is at fault: {miss}" if miss else f"checked: {target} fails in its {checks}")
    return miss is None


def _write_shrunk_test(found: Reproducer, pipeline: str, job: _Job, target: Path) -> bool:
    """Run a shrunk model once more, for all findings of its cause, and write their test."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "shrunk.py")
        write_atomically(file, found.case)
        request = CellRequest("shrunk", pipeline, job.environment, defects_with(None))
        cell = Runner(job.environment.device, job.limits).run(file, request)
        place = attrgetter("check", "kind", "stage", "graph", "node")
        same = [each for each in cell.findings if place(each) == place(found.finding)]
        if not same:
            raise InputError(
                f"no test was written: the shrunk model lost its finding {cell.reason or ''}"
            )
        return _write_test(file, cell, same[0], job, target)


def _choose(cell: Cell, number: int | None, defect: str | None) -> Finding:
    """List the cell's findings, and return the one that is asked for, or the first new one."""
    name = f"{cell.case} [{cell.pipeline}]"
    if not cell.findings:
        raise InputError(f"{name} has no finding: {cell.reason or cell.status}")
    number = _number_of(defect, cell.findings, name) if defect else number
    number = number or 1 + cell.findings.index((cell.unexplained or cell.findings)[0])
    for index, each in enumerate(cell.findings, 1):
        known = f" [{each.known}]" if each.known else ""
        _note(f"{'>' if index == number else ' '} {index}. {headline(each)}{known}")
    if number > len(cell.findings):
        raise InputError(f"--finding {number}: the findings of {name} end at {len(cell.findings)}")
    return cell.findings[number - 1]


def _number_of(defect: str, findings: Sequence[Finding], where: str) -> int:
    """Return the number of the first finding that is this known defect, counted from 1."""
    for number, each in enumerate(findings, 1):
        if defect in (each.known, each.cause):
            return number
    raise InputError(f"{where} does not show {defect}")


def _from_model(target: str, options: dict[str, Any], job: _Job) -> bool:
    """Audit a model, shrink it and write the script. Return whether that is small and fails."""
    criteria, device = take_criteria(options), job.environment.device
    if ":" not in target:
        raise InputError(
            f"{target} holds no model to shrink; `conformance show` explains a finding"
        )
    audited = read_model(target, options)
    if len(audited.pipelines) == 1:  # at once, and not after minutes of auditing
        require_driver(audited.pipelines[0])
    import_torch(device)  # once, for the audit and for every trial
    with showing_progress():
        report = audit_in_children(audited, device, job.limits, criteria)
    cell, finding = _choose_cause(report, job.number or 1, job.defect)
    wanted = AuditFinding(target, audited.case, audited.options, cell, finding, job.environment)
    with listening(Remark, lambda remark: _note(remark.text)):
        found = smallest(wanted, job.limits)
    if found is None:
        _note("no script was written: outside the audit, even the whole model lacks the finding")
        return False
    if job.case_file:
        write_atomically(job.case_file, found.case)
    if found.script is None:
        _note("no script fails on the finding, but a case file has it: --case FILE writes that")
        return False
    _write(found.script, job)
    _report_success(found.script, found.finding, job)
    _note(_size(found))
    is_tested = job.test is None or _write_shrunk_test(found, cell.pipeline, job, job.test)
    return found.is_small and is_tested


def _choose_cause(report: Report, number: int, defect: str | None) -> tuple[Cell, Finding]:
    """List the audit's causes, and return the cell and the finding of the chosen one."""
    causes = causes_of(report)
    if not causes:
        states = (f"{c.pipeline}: {c.reason or c.status}" for c in report.cells)
        raise InputError("\n".join([f"{report.cells[0].case} has no finding", *states]))
    if defect:
        number = _number_of(defect, [each.findings[0] for each in causes], report.cells[0].case)
    for line in _causes.listing(causes, number):
        _note(line)
    for cell in (each for each in report.cells if each.status is Status.ERROR):
        _note(f"{cell.pipeline} broke: {cell.reason}")
    cause = _causes.numbered(causes, number)
    return cause.cells[0], cause.findings[0]


def _size(found: Reproducer) -> str:
    """Say in a sentence how small the reproducer is."""
    if found.needs:
        needs = ", ".join(found.needs)
        return (
            f"not shrunk: the smallest script that fails has {found.lines} lines and needs {needs}"
        )
    if found.is_small:
        own = f", {found.own_lines} of them your own," if found.own_lines else ""
        return f"it has {found.lines} lines{own} and needs only torch"
    return f"not shrunk to {MOST_LINES} lines: the smallest script that fails has {found.lines}"


def _write(script: WrittenScript, job: _Job) -> None:
    if job.output:
        write_atomically(job.output, script.text)
    elif not job.test:
        click.echo(script.text, nl=False)


def _report_success(script: WrittenScript, finding: Finding, job: _Job) -> None:
    """Say that the script fails here, try it on the other releases, and write the bug report."""
    _note(f"checked: the script fails as the finding says on torch {job.environment.torch}")
    misses = {}
    for each in job.releases:
        variables = with_torch_of(each, os.environ)
        python = Interpreter(interpreter_for(each, job.environment.device), variables)
        misses[each] = why_not_reproduced(script, finding, job.limits.seconds, python)
        _note(f"on {each}, {misses[each] or 'it fails too'}")
    if job.report:
        defect = next(
            (each for each in defects_with(None) if each.slug == (finding.known or finding.cause)),
            None,
        )
        write_atomically(
            job.report, bug_report(script.text, finding, job.environment, defect, misses)
        )


def _note(text: str) -> None:
    click.echo(literal(text), err=True)
