"""The report as GitHub-flavoured Markdown, short enough for a pull-request comment."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from conformance.data.results import Report, Status
from conformance.report.fixes import fix_lines, regression_lines
from conformance.report.problems import problem_entries, wrong_number_lines
from conformance.report.summary import account_text, exempt_lines, unchecked_lines
from conformance.report.tables import (
    Table,
    coverage_text,
    field_table,
    status_table,
    uncaptured_lines,
)
from conformance.report.wording import (
    cells_text,
    findings_text,
    known_slugs,
    literal,
    one_line,
    totals,
)

LONGEST_COMMENT = 65_000  # bytes; GitHub takes 65,536 characters
_LONGEST_FAILURE = 4000  # characters

_HARMLESS = re.compile(r"\w([\w./:+ -]*\w)?", re.ASCII)
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
_BAD = (Status.FAILED, Status.ERROR)


def to_markdown(report: Report) -> str:
    """Write the report, the most urgent parts first.

    A part that does not fit is left out whole, and counted.
    """
    kept, left_out, room = [], 0, LONGEST_COMMENT - 200
    for part in _parts(report):
        size = len(part.encode()) + 2
        if size <= room:
            kept.append(part)
            room -= size
        else:
            left_out += 1
    if left_out:
        kept.append(f"Left out for length: {left_out} more sections. `--html` holds everything.")
    return "\n\n".join(kept) + "\n"


def _parts(report: Report) -> Iterator[str]:
    yield f"### fx-conformance: {_escaped(totals(report))}"
    yield from map(_escaped, [*regression_lines(report), *fix_lines(report)])
    yield from map(_escaped, [*wrong_number_lines(report), *unchecked_lines(report)])
    for index, entry in enumerate(problem_entries(report)):
        yield _folded(_summary(entry.title), _fenced("\n".join(entry.lines)), opened=index < 3)
    statuses = status_table(report)
    bad_rows = [row for row in statuses.rows if any(each in _BAD for each in row[1:])]
    if bad_rows:
        yield _table(Table(statuses.title, statuses.header, bad_rows))
    for cell in (each for each in report.cells if each.drift):
        title = _summary(f"drift: {cells_text([cell])}")
        yield _folded(title, _fenced("\n".join(findings_text(cell.drift))))
    if known := Counter(slug for cell in report.cells for slug in known_slugs(cell)):
        rows = (
            [code(slug), str(count), _escaped(report.defects.get(slug, ""))]
            for slug, count in sorted(known.items())
        )
        yield _folded("Known defects", _grid(["defect", "cells", "summary"], rows))
    if any(cell.coverage for cell in report.cells):
        fields = field_table(report)
        yield _folded(fields.title, f"{_table(fields)}\n\n{coverage_text(report)}")
    if account := account_text(report):
        yield _folded(account, _fenced("\n".join(exempt_lines(report) or ["all was checked"])))
    if unseen := uncaptured_lines(report):
        yield _folded("Not wholly captured", _fenced("\n".join(unseen)))
    if report.cells:
        yield _folded(statuses.title, _table(statuses))


def code(text: str) -> str:
    """Write the user's text as inline code, where no markup, mention or table border works."""
    return f"`{text}`" if _HARMLESS.fullmatch(text) else f"<code>{_entities(text)}</code>"


def _entities(text: str) -> str:
    return _PUNCTUATION.sub(lambda match: f"&#{ord(match[0])};", one_line(text))


def _escaped(text: str) -> str:
    """Escape prose: a word with more than letters and light punctuation is set as code."""
    words = one_line(text).split(" ")
    plain = re.compile(r"\(?[^\W_]*([-'+][^\W_]+|\.\d+)*[,.:;)]?")
    return " ".join(word if plain.fullmatch(word) else code(word) for word in words)


def _summary(text: str) -> str:
    # Inside <summary>, where backticks mean nothing.
    return f"<code>{_entities(text)}</code>"


def _fenced(text: str) -> str:
    shown = literal(text[:_LONGEST_FAILURE])
    if len(text) > _LONGEST_FAILURE:
        shown += "\n..."
    fence = "`" * (1 + max([2, *map(len, re.findall("`+", shown))]))
    return f"{fence}text\n{shown}\n{fence}"


def _folded(summary: str, body: str, *, opened: bool = False) -> str:
    tag = "<details open>" if opened else "<details>"
    return f"{tag}<summary>{summary}</summary>\n\n{body}\n\n</details>"


def _table(table: Table) -> str:
    """Write a table, escaping the header and first column, which alone hold the user's text."""
    rows = (
        [code(name), *(f"**{each}**" if each in _BAD else each for each in values)]
        for name, *values in table.rows
    )
    return _grid([table.header[0], *map(code, table.header[1:])], rows)


def _grid(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
