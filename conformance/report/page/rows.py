"""The panes of the page, and their rows.

Two rows are related if they come from the same eager call. Where either has none, they are related
if they come from the same source line. A line also has the rows of the modules and functions
that it calls. A forward kernel is related to a backward node only if it holds that node.
"""

from typing import Literal

from conformance.data.plain import Plain

Place = tuple[int, int]  # a pane, and a row of it
Facts = tuple[tuple[str, str], ...]
NodeKey = tuple[str | None, str | None, str | None]  # stage, graph, node
LineKey = tuple[str | None, int | None]  # file, line


class Row(Plain, frozen=True):
    text: str
    kind: Literal["code", "heading", "node"] = "code"
    name: str = ""  # in the page's address, where it outlasts a row's number
    gutter: str = ""  # a line number, or the phase
    label: str = ""
    note: str = ""
    whole: str = ""  # the label and the note, where they are abbreviated
    calls: tuple[int, ...] = ()
    lines: tuple[int, ...] = ()  # rows of the source pane
    callers: tuple[int, ...] = ()  # the same, for the lines that led to those; outermost first
    parents: tuple[Place, ...] = ()
    origin: str = ""  # how it came from its parents, or from eager
    backward: bool = False  # it is of the backward, or recomputed there
    faulty: bool = False
    facts: Facts = ()


class Pane(Plain, frozen=True, omit_defaults=False):
    title: str
    rows: list[Row]
    subtitle: str = ""
    notice: str = ""  # why it holds less than one would expect
    holds_kernels: bool = False
