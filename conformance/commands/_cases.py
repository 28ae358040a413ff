"""Finding the cases that a command line means."""

from pathlib import Path

import click

from conformance.baselines.suite import Suite, locate, shipped_cases
from conformance.data.errors import InputError
from conformance.report.wording import spell_out

CASES = Path("cases")


def default_cases(*, err: bool = False) -> Path:
    """Return `cases/` in the current folder, or else the shipped suite, and say so then."""
    if CASES.is_dir() or CASES.is_symlink():  # a link to nothing is an error, not an absence
        return CASES
    shipped = shipped_cases()
    click.echo(spell_out(f"no cases/ here, so using the shipped suite: {shipped}"), err=err)
    return shipped


def own_cases() -> Path:
    """Return `cases/` in the current folder, for a command that writes into a suite."""
    if not CASES.is_dir():
        raise InputError(f"there is no folder {CASES}/ here: create it, or name your cases")
    return CASES


def named_case(case: str, *, err: bool = False) -> tuple[Path, Suite]:
    """Return the file and suite of a case that is named by its id or by its path."""
    if Path(case).is_file() or case.endswith(".py"):
        return locate(Path(case))
    suite = Suite.around(default_cases(err=err))
    return suite.file_of(case), suite
