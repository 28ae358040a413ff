"""Printing an audit's causes, with the same numbers in `show` and `reproduce`."""

import importlib.util
import linecache
import sys
from collections.abc import Iterator
from pathlib import Path

from conformance.data.errors import InputError
from conformance.data.results import Cell, Finding
from conformance.report.causes import Cause
from conformance.report.explanation import explanation
from conformance.report.problems import where_found
from conformance.report.wording import cause_headline, culprit_text


def title(number: int, cause: Cause) -> str:
    known = f" [{cause.defect}]" if cause.defect else ""
    return f"{number}. {cause_headline(cause.findings)} ({where_found(cause)}){known}"


def listing(causes: list[Cause], chosen: int | None) -> Iterator[str]:
    """Yield the title and culprit of each cause, with a `>` before the chosen one."""
    for number, cause in enumerate(causes, 1):
        culprit = cause.findings[0].culprit
        yield f"{'>' if number == chosen else ' '} {title(number, cause)}"
        yield from [f"     by {culprit_text(culprit)}"] if culprit else []


def numbered(causes: list[Cause], number: int) -> Cause:
    """Return the cause with this number, counted from 1."""
    if number > len(causes):
        raise InputError(f"--finding {number}: the causes of this audit end at {len(causes)}")
    return causes[number - 1]


def explained(cell: Cell, finding: Finding) -> Iterator[str]:
    """Yield the lines that explain a finding, including the culprit's line of code."""
    culprit = finding.culprit
    line = linecache.getline(str(_find_file(culprit.file)), culprit.line) if culprit else ""
    return explanation(cell, finding, line.strip())


def _find_file(file: str) -> Path:
    """Find a culprit's file, which may be named from the parent of an installed package."""
    torch = importlib.util.find_spec("torch")
    roots = [str(Path(torch.origin).parents[1])] if torch and torch.origin else []
    files = (Path(root, file) for root in [*roots, *sys.path])
    return next((each for each in files if each.is_file()), Path(file))
