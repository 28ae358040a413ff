"""The summary as GitHub-flavoured Markdown, short enough for a pull-request comment."""

import re

from conformance.data.results import Report, Status
from conformance.report.summary import Section, summarize
from conformance.report.tables import Table
from conformance.report.wording import flatten, format_totals, spell_out

LONGEST_COMMENT = 65_000  # bytes; GitHub takes 65,536 characters
_LONGEST_BLOCK = 4000  # characters
_OPENED = 3  # causes

_PLAIN_WORD = re.compile(r"\(?[^\W_]*([-'+][^\W_]+|\.\d+)*\)?[,.:;]?")
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def to_markdown(report: Report) -> str:
    """Write the summary. A section that does not fit is left out whole, and counted."""
    parts = [f"### fx-conformance: {escape_prose(format_totals(report))}"]
    left_out, causes, room = 0, 0, LONGEST_COMMENT - len(parts[0].encode()) - 200
    # The tables come last, as they are the first to leave out.
    for section in sorted(summarize(report), key=lambda section: section.kind == "table"):
        causes += bool(section.lines)
        part = _write_section(section, is_open=bool(section.lines) and causes <= _OPENED)
        size = len(part.encode()) + 2
        if size <= room:
            parts.append(part)
            room -= size
        else:
            left_out += 1
    if left_out:
        parts.append(f"Left out for length: {left_out} more sections. `--html` holds everything.")
    return "\n\n".join(parts) + "\n"


def _write_section(section: Section, *, is_open: bool) -> str:
    lines = section.list_lines(verbose=True)
    if not (lines or section.table):
        return "<br>".join(map(escape_prose, section.heading))
    body = _write_table(section.table) if section.table else fence(_shorten("\n".join(lines)))
    heading = "<br>".join(map(_escape_in_html, section.heading))
    tag = "<details open>" if is_open else "<details>"
    return f"{tag}<summary>{heading}</summary>\n\n{body}\n\n</details>"


def _write_table(table: Table) -> str:
    """Write a table, escaping the header and first column, which alone hold the user's text."""
    bad = (Status.FAILED, Status.ERROR)
    header = [table.header[0], *map(escape, table.header[1:])]
    rows = (
        [escape(name), *(f"**{value}**" if value in bad else value for value in values)]
        for name, *values in table.rows
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def escape(text: str) -> str:
    """Write the user's text as inline code, where no markup, mention or table border works."""
    if "|" in text or not text:  # a table's cell ends at `|` even between backticks
        return _escape_in_html(text)
    ticks, padding = _outnumber_backticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{padding}{flatten(text)}{padding}{ticks}"


def _escape_in_html(text: str) -> str:
    """Write inline code without backticks, which mean nothing inside a tag such as <summary>."""
    return f"<code>{_PUNCTUATION.sub(lambda match: f'&#{ord(match[0])};', flatten(text))}</code>"


def escape_prose(text: str) -> str:
    """Set as code each word that has more than letters and light punctuation."""
    words = flatten(text).split(" ")
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else escape(word) for word in words)


def _shorten(text: str) -> str:
    return text[:_LONGEST_BLOCK] + ("\n..." if text[_LONGEST_BLOCK:] else "")


def fence(text: str, language: str = "text") -> str:
    ticks = _outnumber_backticks(text, 3)
    return f"{ticks}{language}\n{spell_out(text)}\n{ticks}"


def _outnumber_backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
