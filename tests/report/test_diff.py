"""`conformance diff`, on reports written as plain data."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from msgspec.structs import replace

from conformance.cli import main
from conformance.data.errors import InputError
from conformance.data.results import (
    Cell,
    Coverage,
    Environment,
    FieldTally,
    Finding,
    Report,
    Status,
    status_of,
)
from conformance.data.trace import Frame, Graph, GraphNode, Raised, Stage
from conformance.judge.verdict import Explanation, Question, verdict
from conformance.report.diff.reports import diff_reports
from conformance.report.diff.views import to_markdown
from conformance.report.json_file import to_json


def node(op, source="y = f(x)", faulty=(), name=None, line=1):
    frame = Frame("case.py", line, "forward", source)
    return GraphNode(name or op, "call", f"aten.{op}.default", true_frame=frame, faulty=faulty)


def stage(*nodes, name="joint", parent="captured", backward=()):
    graphs = [Graph("forward", "forward", nodes)]
    graphs += [Graph("backward", "backward", backward)] if backward else []
    return Stage(name, parent, graphs=tuple(graphs))


def cell(*stages, blamed=None, kind="missing", known=None, case="a", more=()):
    """With a finding for each faulty node of the blamed stage, which is the first by default."""
    at = next(each for each in stages if each.name == (blamed or stages[0].name))
    findings = [
        Finding(
            check, kind, at.name, n.op, n.true_frame.text, graph=g.name, node=n.name, known=known
        )
        for g, n in at.nodes()
        for check in n.faulty
    ]
    findings = (*findings, *more)
    return Cell(case, "aot_joint", status_of(findings), findings, stages=stages)


def raising(error, *earlier):
    broken = Stage("joint", "captured", raised=Raised((error.partition(":")[0],), error))
    finding = Finding("capture", "raised", "joint", actual=error)
    return cell(*earlier, broken, more=[finding])


def report(*cells):
    return Report(1, Environment("2.13.0", "3.11.7", "cpu"), cells)


def outcome(old, new):
    found = diff_reports(report(old), report(new))
    kinds = {"regression": found.regressions, "fix": found.fixes, "harmless": found.harmless}
    return {kind: [each.summary for each in all_] for kind, all_ in kinds.items() if all_}


LOST = ("annotations",)
RIGHT = cell(stage(node("addmm")))
WRONG = cell(stage(node("addmm", faulty=("annotations", "stack_trace"))), known="addmm-bare")
SUMMARY = "annotations, stack_trace missing at joint on aten.addmm.default"


def test_a_known_defect_that_is_new_is_a_regression_and_one_that_went_is_a_fix():
    assert outcome(RIGHT, WRONG) == {"regression": [SUMMARY]}
    assert outcome(WRONG, RIGHT) == {"fix": [SUMMARY]}
    assert outcome(WRONG, WRONG) == {}


def test_a_strict_report_keeps_the_defects_name():
    explained = [[Explanation("addmm-bare", is_shipped=True)]] * len(WRONG.findings)
    strict = verdict(WRONG, Question(strict=True), explained)
    (change,) = diff_reports(report(RIGHT), report(strict)).regressions
    assert change.known == "addmm-bare"


def test_names_line_numbers_and_being_known_do_not_matter():
    moved = node("addmm", faulty=("annotations", "stack_trace"), name="addmm_7", line=40)
    assert outcome(WRONG, cell(stage(moved))) == {}


def test_findings_about_the_records_are_no_change_of_torch():
    records = [Finding("snapshot", "changed"), Finding("known_defect", "vanished")]
    assert outcome(RIGHT, cell(*RIGHT.stages, more=records)) == {}


@pytest.mark.parametrize("faulty", [(), LOST])
def test_other_ops_with_the_same_truth_are_harmless(faulty):
    old, new = (cell(stage(node(op, faulty=faulty))) for op in ("t", "permute"))
    assert outcome(old, new) == {"harmless": ["other ops: permute in place of t"]}


def test_a_fault_that_moves_to_another_node_is_a_fix_and_a_regression():
    old = cell(stage(node("mul", faulty=LOST), node("add")))
    new = cell(stage(node("mul"), node("add", faulty=LOST)))
    assert outcome(old, new) == {
        "regression": ["annotations missing at joint on aten.add.default"],
        "fix": ["annotations missing at joint on aten.mul.default"],
    }


def test_an_old_fault_does_not_hide_the_same_fault_in_a_twin():
    old = cell(stage(node("mul", faulty=LOST), node("mul", name="mul_1")))
    new = cell(stage(node("mul", faulty=LOST), node("mul", name="mul_1", faulty=LOST)))
    assert list(outcome(old, new)) == ["regression"]
    assert list(outcome(new, old)) == ["fix"]


def test_a_fused_node_keeps_its_old_fault_when_it_names_another_of_its_lines():
    old = cell(stage(node("addmm", "y = x @ w", ("annotations", "stack_trace"))))
    new = cell(stage(node("addmm", "y + b", LOST)))
    assert outcome(old, new) == {"fix": ["stack_trace missing at joint on aten.addmm.default"]}


def test_missing_that_turns_wrong_is_no_fix():
    faulty = stage(node("mul", faulty=LOST))
    assert list(outcome(cell(faulty), cell(faulty, kind="wrong"))) == ["regression"]


def test_blame_that_moves_on_to_a_later_stage_is_no_regression():
    later = stage(node("mul", faulty=LOST), name="partitioned", parent="joint")
    old = cell(stage(node("mul", faulty=LOST)), later)
    new = cell(stage(node("mul")), later, blamed="partitioned")
    summary = "annotations missing at joint on aten.mul.default"
    assert outcome(old, new) == {"fix": [summary]}
    assert outcome(new, old) == {"regression": [summary]}


def test_a_fault_that_now_reaches_a_later_stage_is_a_regression():
    first = stage(node("mul", faulty=LOST))
    old, new = (cell(first, stage(node("mul", faulty=f), name="partitioned")) for f in ((), LOST))
    assert list(outcome(old, new)) == ["regression"]
    assert list(outcome(new, old)) == ["fix"]


def test_a_new_error_does_not_fix_the_faults_behind_it():
    summary = "an error was raised at joint: KeyError: 'val'"
    assert outcome(WRONG, raising("KeyError: 'val'")) == {"regression": [summary]}
    assert outcome(raising("KeyError: 'val'"), RIGHT) == {"fix": [summary]}


def test_an_error_is_told_by_its_type():
    assert outcome(raising("KeyError: 'a'"), raising("KeyError: 'b'")) == {}
    assert list(outcome(raising("KeyError: 'a'"), raising("TypeError: b"))) == ["regression"]


def test_what_is_no_longer_checked_is_a_regression():
    forward = node("mul")
    whole = cell(stage(forward, backward=(node("mul"),)), stage(forward, name="partitioned"))
    assert outcome(whole, cell(stage(forward)))["regression"] == [
        "no longer checked: a backward graph of joint",
        "no longer checked: the stage partitioned",
    ]


def test_a_line_that_is_no_longer_captured_is_a_regression_but_a_fused_one_is_not():
    lines = (node("mm", "y = x @ w"), node("add", "y + b"))
    fused = outcome(cell(stage(*lines)), cell(stage(node("addmm", "y + b"))))
    assert list(fused) == ["harmless"]
    old, new = (cell(stage(*each, name="captured", parent=None)) for each in (lines, lines[1:]))
    assert outcome(old, new)["regression"] == ["no longer checked: `y = x @ w` at captured"]


def test_a_field_that_is_no_longer_judged_is_a_regression():
    old, new = (
        replace(RIGHT, coverage=(Coverage("joint", fields={"annotations": tally}),))
        for tally in (FieldTally(correct=1), FieldTally(unjudged=1))
    )
    assert outcome(old, new) == {"regression": ["no longer checked: annotations at joint"]}


@pytest.mark.parametrize("status", [Status.ERROR, Status.UNSUPPORTED])
def test_a_cell_that_stops_running_is_a_regression(status):
    stopped = Cell("a", "aot_joint", status, reason="why")
    assert outcome(WRONG, stopped) == {"regression": [f"no longer checked: {status} (why)"]}
    assert "regression" not in outcome(stopped, RIGHT)
    assert outcome(stopped, WRONG)["regression"] == [SUMMARY]


def test_a_cell_missing_from_the_new_report_is_a_regression():
    (change,) = diff_reports(report(RIGHT, replace(RIGHT, case="b")), report(RIGHT)).regressions
    assert change.cells == ("b [aot_joint]",)


def test_comparing_nothing_is_refused():
    with pytest.raises(InputError, match="no cell in common"):
        outcome(RIGHT, replace(RIGHT, case="b"))
    broken = Cell("a", "aot_joint", Status.ERROR, reason="a typo")
    with pytest.raises(InputError, match="a typo"):
        outcome(broken, broken)


def test_one_cause_in_many_cells_is_one_change():
    old, new = (report(*(replace(each, case=c) for c in "abcdef")) for each in (RIGHT, WRONG))
    (change,) = diff_reports(old, new).regressions
    assert (len(change.cells), change.known) == (6, "addmm-bare")


def test_unexplained_faults_are_grouped_by_the_fields_that_a_node_lost():
    broken = {"sin": LOST, "cos": LOST, "tan": ("annotations", "stack_trace")}
    new = cell(stage(*(node(op, faulty=checks) for op, checks in broken.items())))
    assert outcome(cell(stage(*map(node, broken))), new)["regression"] == [
        "annotations missing at joint on aten.sin.default, aten.cos.default",
        "annotations, stack_trace missing at joint on aten.tan.default",
    ]


def test_markdown_shows_a_users_text_literally():
    source = "x  # <img src=x> `a` \x1b[31m"
    old, new = (report(cell(stage(node("mul", source, faulty)))) for faulty in ((), LOST))
    text = to_markdown(diff_reports(old, new))
    html = MarkdownIt().render(text)
    assert "&lt;img src=x&gt; `a` \\x1b" in html
    assert "<img" not in html


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "right.json").write_bytes(to_json(report(RIGHT)))
    (tmp_path / "wrong.json").write_bytes(to_json(report(WRONG)))
    (tmp_path / "cut.json").write_bytes(to_json(report(WRONG))[:50])
    return tmp_path


def test_the_command_writes_all_three_views(files):
    arguments = ["diff", "right.json", "wrong.json", "--json", "d.json", "--markdown", "d.md"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 1
    assert SUMMARY in result.output
    assert SUMMARY in (files / "d.md").read_text()
    assert json.loads((files / "d.json").read_text())["regressions"][0]["summary"] == SUMMARY


def test_the_command_names_a_bad_report(files):
    result = CliRunner().invoke(main, ["diff", "right.json", "cut.json"])
    assert (result.exit_code, "cut.json" in result.output) == (2, True)


def test_the_command_does_not_overwrite_a_report(files):
    result = CliRunner().invoke(main, ["diff", "right.json", "wrong.json", "--json", "wrong.json"])
    assert result.exit_code == 2
    assert (files / "wrong.json").read_bytes() == to_json(report(WRONG))


def test_a_fix_exits_0_without_importing_torch(files):
    command = ["-X", "importtime", "-m", "conformance", "diff", "wrong.json", "right.json"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "conformance.report.diff.reports" in imported
    assert "torch" not in imported
