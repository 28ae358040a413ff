"""Messages use plain words, fit a line, and say each fact once and only where it applies."""

import ast
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from sample_reports import format_1, report_of

import conformance
from conformance.cli import main
from conformance.data.results import AccountItem, Cell, Coverage, FieldTally, Finding, Status
from conformance.data.trace import Graph, GraphNode, Stage
from conformance.judge.leniencies import Leniency
from conformance.report.html import to_html
from conformance.report.summary import format_summary
from conformance.report.wording import LOG_WIDTH, wrap

RETIRED = re.compile(
    r"\b(accounts?|debts?|settled|due|witness|census|spread|placed|tied|tying|tie|word:)(?!\w)",
    re.I,
)


def list_sentences(file):
    """Yield a file's string literals of several words, apart from its docstrings."""
    nodes = list(ast.walk(ast.parse(file.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Constant) and node not in docstrings and " " in str(node.value):
            yield str(node.value)


def watched(annotation=None, fields=("provenance",)):
    node = GraphNode("n", "call", "sin", annotation=annotation or {})
    tallies = dict.fromkeys(fields, FieldTally(correct=1))
    stage = Stage(
        "post_grad",
        graphs=(Graph("forward", "forward", (node,)),),
        repeats=("inductor:post_grad",),
    )
    cell = Cell(
        "train.py:3",
        "inductor",
        Status.PASSED,
        stages=(stage,),
        coverage=(Coverage("post_grad", tied=1, guessed=0, fields=tallies),),
        account=(AccountItem("nodes", "post_grad", "checked"),),
    )
    return report_of(cell, audited=True, watched=True)


@pytest.mark.parametrize("command", main.list_commands(None))
def test_no_help_text_has_a_retired_word(command):
    shown = CliRunner().invoke(main, [command, "--help"])
    assert shown.exit_code == 0 and not RETIRED.findall(shown.output)


def test_no_message_in_the_source_has_a_retired_word():
    files = Path(conformance.__file__).parent.rglob("*.py")
    found = [text for file in files for text in list_sentences(file) if RETIRED.search(text)]
    assert found == [Leniency.TEMPLATE_SOURCE]  # reports store it, and show another text


def test_no_summary_or_page_shows_a_stored_name_that_is_retired():
    coverage = Coverage("joint", tied=1, leniencies=dict.fromkeys(Leniency, 1))
    unlisted = Finding("census", "unlisted", "joint", actual="new_key")
    cell = Cell("m", "aot_joint", Status.FAILED, (unlisted,), coverage=(coverage,))
    for report in (report_of(cell), format_1(), watched()):
        assert not RETIRED.findall(format_summary(report, verbose=True))
    page = re.sub(r"(?s)<(script|style).*?</\1>|<.*?>", " ", to_html(format_1()))
    assert not RETIRED.findall(page)


def test_a_green_watch_says_what_it_compared_and_has_no_notes():
    assert format_summary(watched({"pp_stage": "1"})).splitlines()[:-1] == [
        "Cells: train.py:3 [inductor] passed",
        "Checked 1 stage against the first graph, without comparing numbers.",
        "1 call node: 1 matched to a node of the first graph exactly.",
    ]


def test_a_watch_names_the_absent_fields_in_one_line_and_leaves_the_advice_to_v():
    report = watched(fields=())
    quiet = format_summary(report)
    assert (
        "\nCould not check your annotations (none found) and from_node (tracking is off).\n"
        in quiet
    )
    assert "INDUCTOR_PROVENANCE" not in quiet
    assert "INDUCTOR_PROVENANCE=1" in format_summary(report, verbose=True)


def test_long_prose_is_wrapped_and_a_command_is_not():
    error, rerun = "it failed " * 90, "conformance audit m.py:f" + " --config a=1" * 30
    finding = Finding("capture", "raised", "joint", actual=error)
    cells = [
        Cell(f"train.py:{n}", "inductor", Status.FAILED, (finding,), rerun=rerun) for n in range(99)
    ]
    text = format_summary(replace(watched(), cells=tuple(cells), notes=(error,)))
    assert [line for line in text.splitlines() if len(line) > LOG_WIDTH] == [f"  rerun: {rerun}"]
    assert " ".join(text.split()).count(error) == 2


def test_wrapping_keeps_code_whole_and_aligns_with_the_label():
    assert wrap("  fix:      copy it, as in `new.meta = dict(old.meta)`", 40).splitlines() == [
        "  fix:      copy it, as in",
        "            `new.meta = dict(old.meta)`",
    ]


def test_an_error_at_reloaded_says_who_saved_and_loaded():
    finding = Finding("capture", "raised", "reloaded", actual="SerializeError")
    text = format_summary(report_of(Cell("m", "export_strict", Status.FAILED, (finding,))))
    assert "an error was raised at reloaded" in text and "also saves the program" in text
