import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from conformance.baselines.accepted import defects_with
from conformance.baselines.suite import Suite, shipped_cases
from conformance.commands import _causes
from conformance.commands import _shared as shared
from conformance.commands._audit_options import (
    audit_options,
    names_model,
    read_audit,
    refuse_model_options,
    take_runner,
)
from conformance.commands._cases import default_cases, named_case
from conformance.data.errors import InputError, unknown
from conformance.data.files import write_with_backup
from conformance.data.pipelines import PROBE, check_pipeline_name
from conformance.data.results import Cell, Finding, Report, Status
from conformance.report import file_kinds
from conformance.report.causes import find_causes
from conformance.report.file_kinds import Kind
from conformance.report.wording import describe_finding, format_count, spell_out
from conformance.reproduce.bug_report import REPORT_START, write_bug_report
from conformance.reproduce.case_file import CASE_START
from conformance.reproduce.certifying import why_not_reproduced
from conformance.reproduce.script import Reproducer, Sighting, require_driver, write_script
from conformance.reproduce.search import MOST_LINES, Attempt, Search
from conformance.reproduce.torch_test import OWNERS, write_test
from conformance.run.audit.auditor import audit_in_children
from conformance.run.cell import CellRequest, current_environment
from conformance.run.devices import require_device
from conformance.run.releases.interpreters import check_torch, interpreter_for, with_torch_of
from conformance.run.runner import Runner
from conformance.run.warm import import_torch

_CASE = shared.Output(Kind("a shrunk case", rf'"""[^"]*{CASE_START}'))
_TEST = shared.Output(Kind("a test", re.escape(OWNERS) + file_kinds.SCRIPT.start))
_REPORT = shared.Output(Kind("a bug report", REPORT_START))


@dataclass(frozen=True)
class _Request:
    """Which finding to reproduce and what to write, as the options of these names say."""

    number: int | None
    defect: str | None
    output: Path | None
    test: Path | None
    case_file: Path | None
    report: Path | None
    releases: tuple[str, ...]


@click.command("reproduce")
@click.argument("case", metavar="[CASE|FILE.py:FUNCTION]", required=False)
@click.option(
    "--defect",
    metavar="SLUG",
    help="Reproduce this known defect; by default in the cell that pins it.",
)
@shared.finding_option(
    help="The number of the case's finding or the model's cause; by default the first new one."
)
@click.option("-o", "output", type=shared.SCRIPT, help="Write the script here, not to stdout.")
@click.option(
    "--test",
    type=_TEST,
    help="Also write a TestCase in torch's style that asserts every finding with this cause.",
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
def command(case: str | None, **options: Any) -> None:
    """Write a script that needs only torch and fails on a finding.

    CASE is an id or a file, and needs one --pipeline. A model is named as for `audit`, takes its
    options, and is cut down to the calls that matter.

    The script is run. The exit status is 1 if it does not fail as the finding says, or if a
    model could not be shrunk.
    """
    asked = _Request(**{field.name: options.pop(field.name) for field in fields(_Request)})
    if asked.defect and asked.number:
        raise click.UsageError("--defect and --finding both choose a finding; give one.")
    if case is None:
        case, pipeline = _find_pin(asked.defect)
        options["pipelines"] = options["pipelines"] or (pipeline,)
    for release in asked.releases:
        check_torch(release)
    runner = take_runner(options)
    require_device(runner.device)
    reproduce = _reproduce_model if names_model(case) else _reproduce_case
    is_done = reproduce(case, options, asked, runner)
    raise SystemExit(0 if is_done else 1)


def _find_pin(slug: str | None) -> tuple[str, str]:
    """Return the case file and the pipeline of the cell that pins a known defect."""
    if slug is None:
        raise click.UsageError("Name a case, a model or a --defect.")
    suites = (Suite(shipped_cases()), Suite.around(default_cases(err=True)))
    pins = {defect.slug: (suite, defect) for suite in suites for defect in suite.own_defects()}
    if slug not in pins:
        raise unknown("known defect", slug, pins)
    suite, defect = pins[slug]
    return str(suite.file_of(defect.case)), defect.pipeline


def _reproduce_case(case: str, options: dict[str, Any], asked: _Request, runner: Runner) -> bool:
    """Write the script for a finding of a case, and return whether it fails as it should."""
    refuse_model_options([*options.keys() - {"pipelines"}, "case_file"])
    if not options["pipelines"]:
        raise click.UsageError("Missing option '--pipeline'.")
    pipeline = options["pipelines"][-1]
    file, suite = named_case(case, err=True)
    if asked.output and asked.output.resolve() == file.resolve():
        raise InputError(f"{asked.output} is the case itself; name another file with -o")
    if pipeline != PROBE:
        check_pipeline_name(pipeline)
    environment = current_environment(runner.device)
    request = CellRequest(
        suite.case_id(file), pipeline, environment, suite.defects(), every_origin=True
    )
    cell = runner.run(file, request)
    sighting = Sighting(file, cell, _choose_finding(cell, asked.number, asked.defect), environment)
    script = write_script(sighting)
    _save_script(script, asked)
    if miss := why_not_reproduced(script, runner.limits.seconds):
        _note(f"the script does not show the finding: {miss}")
        return False
    return _follow_up(script, sighting, asked, runner.limits.seconds)


def _choose_finding(cell: Cell, number: int | None, defect: str | None) -> Finding:
    """List the cell's findings, and return the one that is asked for, or the first new one."""
    name = cell.name
    if not cell.findings:
        raise InputError(f"{name} has no finding: {cell.reason or cell.status}")
    number = _find_number(defect, cell.findings, name) if defect else number
    number = number or 1 + cell.findings.index((cell.unexplained or cell.findings)[0])
    for index, finding in enumerate(cell.findings, 1):
        known = f" [{finding.known}]" if finding.known else ""
        _note(f"{'>' if index == number else ' '} {index}. {describe_finding(finding)}{known}")
    if number > len(cell.findings):
        raise InputError(f"--finding {number}: the findings of {name} end at {len(cell.findings)}")
    return cell.findings[number - 1]


def _find_number(defect: str, findings: Sequence[Finding], where: str) -> int:
    """Return the number of the first finding that is this known defect, counted from 1."""
    for number, finding in enumerate(findings, 1):
        if defect in (finding.known, finding.cause):
            return number
    raise InputError(f"{where} does not show {defect}")


def _reproduce_model(target: str, options: dict[str, Any], asked: _Request, runner: Runner) -> bool:
    """Audit a model, shrink it and write the script. Return whether that is small and fails."""
    if ":" not in target:
        raise InputError(
            f"{target} holds no model to shrink; `conformance show` explains a finding"
        )
    audited, criteria = read_audit(target, options)
    if len(audited.pipelines) == 1:  # at once, and not after minutes of auditing
        require_driver(audited.pipelines[0])
    import_torch(runner.device)  # once, for the audit and for every trial
    report = audit_in_children(audited, runner.device, runner.limits, criteria, progress=True)
    cell, finding = _choose_cause(report, asked.number or 1, asked.defect)
    with tempfile.TemporaryDirectory(prefix="conformance-") as folder:
        search = Search(audited, cell, finding, report.environment, runner, Path(folder), _note)
        best = search.find_smallest()
        if best is None:
            _note("no script was written: a copy of the whole model does not have the finding")
            return False
        if asked.case_file:
            write_with_backup(asked.case_file, best.sighting.file.read_bytes())
        if best.script is None:
            _note("no script fails on the finding, but a case file has it: --case FILE writes that")
            return False
        _save_script(best.script, asked)
        is_tested = _follow_up(best.script, best.sighting, asked, runner.limits.seconds)
    _note(_describe_size(best))
    return best.is_small and is_tested


def _choose_cause(report: Report, number: int, defect: str | None) -> tuple[Cell, Finding]:
    """List the audit's causes, and return the cell and the finding of the chosen one."""
    causes = find_causes(report)
    if not causes:
        states = (f"{c.pipeline}: {c.reason or c.status}" for c in report.cells)
        raise InputError("\n".join([f"{report.cells[0].case} has no finding", *states]))
    if defect:
        number = _find_number(defect, [cause.findings[0] for cause in causes], report.cells[0].case)
    for line in _causes.list_titles(causes, number):
        _note(line)
    for cell in report.cells:
        if cell.status is Status.ERROR:
            _note(f"{cell.pipeline} broke: {cell.reason}")
    cause = _causes.choose(causes, number)
    return cause.cells[0], cause.findings[0]


def _describe_size(best: Attempt) -> str:
    if needs := ", ".join(best.needs):
        return (
            f"not shrunk: the smallest script that fails has {best.lines} lines and needs {needs}"
        )
    if best.is_small:
        own = f", {best.own_lines} of them your own," if best.own_lines else ""
        return f"it has {best.lines} lines{own} and needs only torch"
    return f"not shrunk to {MOST_LINES} lines: the smallest script that fails has {best.lines}"


def _save_script(script: Reproducer, asked: _Request) -> None:
    if asked.output:
        write_with_backup(asked.output, script.text)
    elif not asked.test:
        click.echo(script.text, nl=False)


def _follow_up(script: Reproducer, sighting: Sighting, asked: _Request, seconds: float) -> bool:
    """Try a script that fails here on the other releases, and write the bug report and the test.

    Returns false if a test was asked for, and does not fail as it should.
    """
    finding, environment = sighting.finding, sighting.environment
    _note(f"checked: the script fails as the finding says on torch {environment.torch}")
    misses = {}
    for release in asked.releases:
        variables = with_torch_of(release, os.environ)
        python = interpreter_for(release, environment.device)
        misses[release] = why_not_reproduced(script, seconds, python, variables)
        _note(f"on {release}, {misses[release] or 'it fails too'}")
    if asked.report:
        shipped = {defect.slug: defect for defect in defects_with(None)}
        defect = shipped.get(finding.known or finding.cause or "")
        text = write_bug_report(script.text, finding, environment, defect, misses)
        write_with_backup(asked.report, text)
    return asked.test is None or _save_test(write_test(sighting), asked.test, seconds)


def _save_test(test: Reproducer, file: Path, seconds: float) -> bool:
    """Write the test to the file, and return whether it fails as it should."""
    write_with_backup(file, test.text)
    for finding in test.left_out:
        _note(f"the test cannot assert this finding of the same cause: {describe_finding(finding)}")
    miss = why_not_reproduced(test, seconds)
    checks = format_count(len(test.asserted), "check")
    _note(f"the test is at fault: {miss}" if miss else f"checked: {file} fails in its {checks}")
    return miss is None


def _note(text: str) -> None:
    click.echo(spell_out(text), err=True)
