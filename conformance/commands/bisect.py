import subprocess
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import click

from conformance.baselines.selection import resolve
from conformance.commands import _shared as shared
from conformance.data.errors import InputError
from conformance.data.options import RunOptions
from conformance.report.diff.cells import is_checked
from conformance.report.diff.reports import diff_reports
from conformance.report.diff.views import print_diff
from conformance.report.wording import spell_out
from conformance.run.releases.bisecting import (
    first_change,
    known_releases,
    old_results,
    releases_between,
)
from conformance.run.releases.interpreters import release_number
from conformance.run.releases.other_torch import report_on

# To git, every other status below 128 means "new" too, so a mistake of ours must not give one.
_OLD, _NEW, _SKIP, _ABORT = 0, 1, 125, 128


@click.group("bisect")
def command() -> None:
    """Find the release or the commit of torch in which a case changes."""


@command.command("releases")
@click.argument("old")
@click.argument("new")
@click.argument("case", type=shared.PATH)
@shared.pipeline_option
@shared.device_option
def releases(old: str, new: str, case: Path, pipelines: tuple[str, ...], device: str) -> None:
    """Bisect the releases from OLD to NEW on CASE. Exits 1 if it does not change."""
    options = RunOptions((case,), pipelines=pipelines, device=device, no_snapshots=True, workers=0)
    listed = known_releases(resolve(options))
    between = releases_between(release_number(old), release_number(new), listed)
    report = cache(lambda release: report_on(release, options))
    index = first_change(between, report)
    if index is None:
        raise SystemExit(f"{case} is the same on {between[0]} and {between[-1]}")
    print_diff(diff_reports(report(between[index - 1]), report(between[index])))
    click.echo(f"\nfirst changed in {between[index]}")


@contextmanager
def _stopping_git() -> Iterator[None]:
    """Turn any error into the exit status that stops `git bisect run`."""
    try:
        yield
        return
    except click.exceptions.Exit:  # from --help
        raise
    except click.ClickException as error:
        error.show()
    except InputError as error:
        click.echo(f"error: {spell_out(str(error))}", err=True)
    except Exception:
        traceback.print_exc()
    raise SystemExit(_ABORT)


class _ForGit(click.Command):
    """A command whose own errors stop `git bisect run`, and are not taken for a verdict."""

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _stopping_git():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> None:
        with _stopping_git():
            super().invoke(ctx)


@command.command("commit", cls=_ForGit)
@click.argument("torch", type=click.Path(exists=True))
@click.argument("old_report", type=shared.FILE)
@click.argument("case", type=shared.FILE)
@shared.pipeline_option
@click.option("--build", metavar="COMMAND", help="A shell command that builds torch, run first.")
def commit(
    torch: str, old_report: Path, case: Path, pipelines: tuple[str, ...], build: str | None
) -> None:
    """Judge one commit of torch, for `git bisect run`.

    TORCH is the checkout, or its interpreter. Exits 0 if CASE is as in OLD_REPORT, 1 if not, and
    125 if it cannot run.
    """
    old = old_results(old_report, case, pipelines)
    if build and subprocess.run(build, shell=True, check=False).returncode:
        _skip("the build failed")
    names = tuple(cell.pipeline for cell in old.cells)
    options = RunOptions((case,), pipelines=names, device=old.environment.device, workers=0)
    try:
        new = report_on(torch, options)
    except InputError as error:
        _skip(str(error))
    for cell in (cell for cell in new.cells if not is_checked(cell)):
        _skip(cell.reason or "")
    diff = diff_reports(old, new)
    print_diff(diff)
    raise SystemExit(_NEW if diff.regressions or diff.fixes else _OLD)


def _skip(reason: str) -> NoReturn:
    click.echo(f"skipping this commit: {spell_out(reason)}", err=True)
    raise SystemExit(_SKIP)
