"""Users' text stays text in Markdown, JUnit and the terminal; Markdown fits a comment."""

import html
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from sample_reports import CONTROLS, MARKUP, SPELLED, format_1, report_of, report_saying
from support import run_case

from conformance import Case
from conformance.data.results import Cell, Status
from conformance.report.json_file import read_report
from conformance.report.junit import to_junit
from conformance.report.markdown import to_markdown
from conformance.report.outputs import FORMATS, write_outputs
from conformance.report.terminal import make_console, print_report

TEXTS = pytest.mark.parametrize(
    ("text", "shown"), [(MARKUP, MARKUP), (CONTROLS, SPELLED)], ids=["markup", "controls"]
)


class Rendered(HTMLParser):
    """Markdown as a reader sees it."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.text, self.prose, self.cells, self._open = set(), "", "", [], []
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self._open.append(tag)
        self.cells += [""] * (tag in ("td", "th"))

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.text += data
        self.prose += "" if "code" in self._open else data
        if {"td", "th"} & set(self._open):
            self.cells[-1] += data


@TEXTS
def test_markdown(text, shown):
    page = Rendered(to_markdown(report_saying(text)))
    assert page.tags == Rendered(to_markdown(report_saying("words"))).tags
    assert page.cells.count(shown) == 1
    assert f"backend-{shown}" in page.cells
    for line in (f"source:   {shown}", f"actual:   {shown}", f"\n{shown}.\n", f"\n  {shown}\n"):
        assert line in page.text
    assert not re.search("@team|:smile:", page.prose)  # GitHub obeys these outside code


def test_a_line_break_does_not_end_a_markdown_table():
    assert r"a\n\n# b" in Rendered(to_markdown(report_saying("a\n\n# b"))).cells


def test_markdown_has_totals_defects_and_both_tables():
    page = Rendered(to_markdown(format_1()))
    assert page.text.startswith("fx-conformance: 1 passed, 2 known on torch 2.13.0+cpu, cpu")
    assert {"aot_joint:joint", "annotations/linear_backward"} <= {*page.cells}
    assert "copy-loses-metadata (" in page.text


def test_markdown_of_a_run_gone_wrong_fits_a_comment_and_says_what_it_lacks():
    long = "長" * 9000
    cells = [Cell(f"c{n}", "eager", Status.ERROR, reason=f"{n}{long}") for n in range(3000)]
    markdown = to_markdown(report_of(*cells))
    assert len(markdown.encode()) < 65_536
    page = Rendered(markdown)
    assert "3000 error" in page.text
    assert "長" * 100 in page.text
    assert re.search(r"Left out for length: \d{4} more sections", page.text)


@TEXTS
def test_junit(text, shown):
    root = ElementTree.fromstring(to_junit(report_saying(text)).encode())
    failed, broken, skipped = root.iter("testcase")
    assert failed.get("classname") == shown
    assert f"actual:   {shown}" in failed.find("failure").text
    assert broken.get("name") == f"backend-{shown}"
    assert broken.find("error").text.startswith(f"{shown}.\n")
    assert skipped.find("skipped").get("message") == shown


@TEXTS
def test_terminal(text, shown, capsys):
    print_report(make_console(), report_saying(text), verbose=True)
    printed = capsys.readouterr().out
    for start in ("cells:    ", "source:   ", "actual:   ", "[eager]: ", "\n    ", "Note: "):
        assert start + shown in printed
    assert not set(printed) & set("\x1b\x00\x0c\r\u202e")


def test_a_real_error_message_reaches_every_view(tmp_path):
    def model():
        raise ValueError(f"{MARKUP} \udcff")  # as in the name of a file that is not UTF-8

    cell = run_case(Case(model, tuple), "eager")
    write_outputs(report_of(cell), {name: tmp_path / name for name in FORMATS})
    shown = rf"{MARKUP} \udcff"
    assert shown in read_report(tmp_path / "json").cells[0].reason
    assert shown in Rendered((tmp_path / "markdown").read_text("utf-8")).text
    assert shown in ElementTree.parse(tmp_path / "junit").find(".//error").text
    assert shown in html.unescape((tmp_path / "html").read_text("utf-8"))
