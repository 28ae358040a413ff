"""A summary speaks of the user's things, and claims no more than was checked."""

import html
from xml.etree import ElementTree

import pytest
from hand_built import call, eager_run, first_stage, later_stage
from msgspec.structs import replace
from sample_reports import format_1, report_of

from conformance import Audit
from conformance.data.results import AccountItem, Cell, Coverage, FieldTally, Finding, Status
from conformance.data.trace import Culprit, Graph, GraphNode, Stage
from conformance.judge.nodes import count_coverage, judge_nodes
from conformance.judge.tying.tied_stage import TiedStage
from conformance.judge.tying.ties import Ties
from conformance.report.html import to_html
from conformance.report.junit import to_junit
from conformance.report.losses import describe_losses
from conformance.report.markdown import to_markdown
from conformance.report.summary import format_summary
from conformance.report.tables import tabulate_fields

TORCHS = Culprit("torch/aot.py", "write_back", 7)


def fault(line, expected=None, actual=None, check="annotations", phase="backward", **facts):
    expected = {"pp_stage": 1} if expected is None else expected
    where = {"node": f"n{line}", "file": "model.py", "line": line, "traits": (phase,)}
    return Finding(check, "missing", "joint", "sin", "x", expected, actual or {}, **where | facts)


def cell_of(*findings, pipeline="aot_joint", case="m", **facts):
    status = Status.FAILED if any(not finding.known for finding in findings) else Status.KNOWN
    return Cell(case, pipeline, status, findings, **facts)


def losses(*cells):
    return describe_losses([(cell, cell.findings) for cell in cells])


def views(report):
    """The words of every view, without their markup."""
    junit = "".join(ElementTree.fromstring(to_junit(report)).itertext())
    markdown = html.unescape(to_markdown(report)).replace("`", "")
    return [repr(Audit(report)), junit, markdown, html.unescape(to_html(report))]


def test_every_view_names_the_key_the_lines_and_the_cause():
    known = {"cause": "copy-loses", "unexcused": "annotation", "culprit": TORCHS}
    findings = [fault(line, **known) for line in (57, 41) * 8]
    report = report_of(cell_of(*findings), defects={"copy-loses": "It has none."}, audited=True)
    for view in views(report):
        assert "pp_stage is lost on 16 backward nodes, from model.py:41 and 57" in view
        assert "write_back (torch/aot.py:7)" in view and "It has none." in view
        assert "--known FILE" in view and "--accept" in view
    assert "it fails because the annotation is yours" in format_summary(report)


def test_each_key_is_lost_wrong_or_leaked_by_itself():
    mixed = fault(3, {"a": 1, "b": 1, "same": 0, "audit_module": "x"}, {"b": 2, "c": 1, "same": 0})
    fields = [fault(3, "x", check=name, phase="forward") for name in ("source_fn", "stack_trace")]
    assert losses(cell_of(*fields, replace(mixed, kind="wrong"))) == [
        "a is lost on 1 backward node, from model.py:3",
        "b is wrong on 1 backward node, from model.py:3",
        "c has leaked onto 1 backward node, from model.py:3",
        "source_fn and stack_trace are lost on 1 node, from model.py:3",
    ]


def test_a_node_is_counted_once_for_all_pipelines_and_once_for_each_model():
    both = fault(1, phase="forward"), fault(2)
    one, other = cell_of(*both), cell_of(*both, fault(2), pipeline="inductor")
    assert losses(one, other) == [
        "pp_stage is lost on 1 forward and 2 backward nodes, from model.py:1 and 2"
    ]
    assert "2 forward and 2 backward" in losses(one, cell_of(*both, case="other"))[0]


def test_a_sentence_stays_short_however_many_lines_are_at_fault():
    (sentence,) = losses(cell_of(*map(fault, range(1, 201))))
    assert sentence.endswith("200 backward nodes, from model.py:1, 2, 3, 4 and 196 more lines")


def test_copying_is_advised_for_the_users_pass_and_accepting_where_it_works():
    users = cell_of(fault(1, culprit=Culprit("passes.py", "fuse", 1, is_users=True)))
    assert "new.meta = dict(old.meta)" in format_summary(report_of(users))
    assert "new.meta" not in format_summary(report_of(cell_of(fault(1, culprit=TORCHS))))
    assert "--accept" not in format_summary(report_of(users))  # a suite has no --known
    for finding in (fault(1, cause="old", strict=True), Finding("outputs", "unjudged")):
        assert "--accept" not in format_summary(report_of(cell_of(finding), audited=True))


def test_a_green_summary_counts_what_known_defects_spoil_and_what_only_left_out():
    known = [fault(line, "x", check="stack_trace", known="old") for line in (1, 2)]
    unmapped = Finding("provenance", "missing", "kernels", known="old")
    label = fault(1, {"audit_module": "x"}, known="old")
    ignored = fault(1, "x", check="source_fn"), Finding("census", "unlisted")
    cell = cell_of(
        *known, label, unmapped, ignored=ignored, account=(AccountItem("field", "k", "checked"),)
    )
    for view in views(report_of(cell, audited=True, only=("k",))):
        assert (
            "Known defects affect stack_trace on 2 nodes, the audit's own annotation audit_module "
            "on 1 node and provenance at kernels (old)."
        ) in view
        assert "--only k ignored faults in source_fn on 1 node." in view


@pytest.mark.parametrize(("annotation", "share"), [({}, None), ({"k": "1"}, "20/20")])
def test_what_was_absent_or_unjudged_is_not_called_checked(annotation, share):
    node = GraphNode("n", "call", "sin", annotation=annotation)
    fields = {"annotations": FieldTally(correct=20), "value_meta": FieldTally(unjudged=30)}
    cell = cell_of(
        stages=(Stage("joint", graphs=(Graph("joint", "joint", (node,)),)),),
        coverage=(Coverage("joint", tied=20, guessed=3, fields=fields),),
        account=(
            AccountItem("nodes", "joint", "checked"),
            AccountItem("results", "joint", "exempt", "not run"),
        ),
    )
    report = report_of(cell, audited=True)
    table = tabulate_fields(report)
    row = dict(zip(table.header, table.rows[0], strict=True))
    assert (row.get("annotations"), row["value_meta"]) == (share, "30 not checked")
    for view in views(report):
        assert ("Could not check your annotations (none found)" in view) == (not annotation)
        assert "value_meta (val) on 30 of 30 nodes." in view
        assert "17 matched to an eager op exactly, 3 matched by a guess." in view
        assert "Did not check the results of joint in m [aot_joint]: not run" in view


def test_an_older_report_does_not_call_its_ties_exact():
    assert "matched to an eager op exactly or by a guess" in format_summary(format_1())


def test_a_node_that_is_made_from_a_guessed_one_is_guessed_too():
    eager = eager_run(("sin", 1), ("cos", 2))
    stages = [
        first_stage(call("sin", 1, id=1), call("cos", 2, id=2)),
        later_stage(call("clone", 7, id=3), call("cos", 2, id=4, inputs=["clone"], parents=[2])),
        later_stage(call("clone", 7, id=5, parents=[3]), call("cos", 2, id=6, parents=[4])),
    ]
    lineage, ancestors, guessed = {}, (), []
    for stage in stages:
        ties = Ties(eager, stage, lineage)
        lineage |= ties.ancestors()
        ancestors = (TiedStage(stage, eager, ties.origins, ancestors), *ancestors)
        guessed.append(count_coverage(stage.name, judge_nodes(ancestors[0])).guessed)
    assert guessed == [0, 1, 1]
