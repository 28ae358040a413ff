"""The source of a case: the functions that ran or are culprits, the model's own files first."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from textwrap import dedent
from typing import NamedTuple

from conformance.data.results import Cell
from conformance.report.page.rows import LineKey, Pane, Row
from conformance.report.wording import is_installed, shorten_path, spell_out, split_lines


class _Scope(NamedTuple):
    first: int
    last: int
    name: str


class SourcePane:
    """Builds the pane of source code, and knows the row of each line.

    The cells of one case share it, since eager's cell has no node to say what ran.
    """

    def __init__(self, cells: Iterable[Cell]) -> None:
        texts: dict[str, str] = {}
        ran: dict[str, set[int]] = defaultdict(set)
        for cell in cells:
            texts |= cell.sources
            for file, line in _list_lines(cell):
                if file and line:
                    ran[file].add(line)
        files = [file for file in texts if ran[file]] or list(texts)
        files.sort(key=lambda file: (is_installed(file), -len(ran[file])))
        self.row_of: dict[LineKey, int] = {}
        self._rows: list[Row] = []
        for file in files:
            self._add(file, _name_file(file, files), split_lines(texts[file]), ran[file])
        notice = "" if self._rows else "The report holds no file of this model's source."
        self.pane = Pane("source", self._rows, notice=notice)

    def _add(self, file: str, name: str, lines: list[str], ran: set[int]) -> None:
        path = spell_out(shorten_path(file))
        for first, last, function in _find_used(lines, ran):
            title = spell_out(f" {function}" if function else "")
            self._rows.append(Row(title, "heading", label=spell_out(name), whole=path))
            code = dedent("\n".join(lines[first - 1 : last])).split("\n")
            for number, line in enumerate(code, start=first):
                index = self.row_of[file, number] = len(self._rows)
                row = Row(
                    spell_out(line), name=f"{path}:{number}", gutter=str(number), lines=(index,)
                )
                self._rows.append(row)


def _list_lines(cell: Cell) -> Iterator[LineKey]:
    for _, node in (pair for stage in cell.stages for pair in stage.nodes()):
        if frame := node.true_frame or node.frame:
            yield from ((shown.file, shown.line) for shown in (*node.true_callers, frame))
    for finding in cell.findings:
        yield finding.file, finding.line
        if finding.culprit:
            yield finding.culprit.file, finding.culprit.line


def _name_file(file: str, files: list[str]) -> str:
    """Return the file's name, with as many of its folders as tell it from the others."""
    parts = PurePath(file).parts
    others = [PurePath(other).parts for other in files if other != file]
    ends = (parts[-count:] for count in range(1, len(parts) + 1))
    unique = (end for end in ends if all(other[-len(end) :] != end for other in others))
    return str(PurePath(*next(unique, parts)))


def _find_used(lines: list[str], ran: set[int]) -> list[_Scope]:
    """Return the functions and statements that hold a line that ran, or else the whole file."""
    try:
        scopes = list(_list_scopes(ast.parse("\n".join(lines).removeprefix("\ufeff")).body))
    except (SyntaxError, ValueError):  # such as a notebook's cell, or a newer Python's syntax
        scopes = []
    used = [scope for scope in scopes if any(scope.first <= line <= scope.last for line in ran)]
    whole_file = [_Scope(1, len(lines), "")] if lines else []
    return used or whole_file


def _list_scopes(body: list[ast.stmt], prefix: str = "") -> Iterator[_Scope]:
    """Yield each function and method, and each other statement, which may hold a lambda."""
    for statement in body:
        last = statement.end_lineno or statement.lineno
        if isinstance(statement, ast.ClassDef):
            yield from _list_scopes(statement.body, f"{prefix}{statement.name}.")
        elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(part.lineno for part in (statement, *statement.decorator_list))
            yield _Scope(first, last, prefix + statement.name)
        else:
            yield _Scope(statement.lineno, last, prefix.rstrip("."))
