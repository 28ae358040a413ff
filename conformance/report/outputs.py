"""The files that a report can be written to."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from conformance.data.errors import InputError
from conformance.data.files import is_stream, write_atomically
from conformance.data.results import Report
from conformance.report import file_kinds
from conformance.report.html import to_html
from conformance.report.json_file import to_json
from conformance.report.junit import to_junit
from conformance.report.markdown import to_markdown


class Format(NamedTuple):
    """A kind of report file: its words in `--help`, its writer, and how it is recognised."""

    what: str
    render: Callable[[Report], str | bytes]
    kind: file_kinds.Kind


# By option name.
FORMATS = {
    "json": Format("the whole report as JSON", to_json, file_kinds.JSON),
    "html": Format("one self-contained web page", to_html, file_kinds.HTML),
    "markdown": Format("a summary for a pull-request comment", to_markdown, file_kinds.MARKDOWN),
    "junit": Format("JUnit XML", to_junit, file_kinds.JUNIT),
}


def _would_lose(path: Path, report: Report) -> bool:
    """Whether a report without a cell would replace a file. An empty shard is part of its run."""
    return not report.cells and not report.shard and path.is_file() and not is_stream(path)


def write_outputs(report: Report, paths: Mapping[str, Path | None]) -> None:
    """Write every file that can be written before complaining of any that cannot."""
    errors = []
    for name, path in paths.items():
        try:
            if path is not None and not _would_lose(path, report):
                write_atomically(path, FORMATS[name].render(report))
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))
