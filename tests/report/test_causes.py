"""One grouping by cause serves every view."""

from msgspec.structs import replace
from sample_reports import report_of

from conformance.data.results import Cell, Finding, Status
from conformance.data.trace import Culprit
from conformance.report.causes import find_causes, group_by_cause
from conformance.report.markdown import to_markdown
from conformance.report.problems import describe_failure
from conformance.report.summary import format_summary

SIN = Finding("stack_trace", "missing", "joint", "sin", "x.sin()")
COS = replace(SIN, op="cos", source="x.cos()")
BLAMED = replace(SIN, culprit=Culprit("torch/fuse.py", "fuse", 7))


def test_ops_do_not_split_a_cause_and_no_view_loses_one():
    cell = Cell("case", "aot_joint", Status.FAILED, (SIN, COS))
    for text in (
        describe_failure(cell),
        format_summary(report_of(cell)),
        to_markdown(report_of(cell)),
    ):
        assert text.replace("&#95;", "_").count("stack_trace missing") == 1
        assert "source:   x.sin()" in text and "also:     cos from x.cos()" in text


def test_what_tells_causes_apart_where_no_culprit_is_known():
    changes = {"check": "annotations", "kind": "wrong", "stage": "captured", "pattern": "fuse"}
    changes |= {"inductor_pass": "reinplace", "message": "another expectation", "known": "old"}
    others = [replace(SIN, **{name: value}) for name, value in changes.items()]
    errors = [Finding("capture", "raised", actual=f"Failed:\n{each}") for each in "ab"]
    assert group_by_cause([SIN, *others, *errors, COS]) == [
        [SIN, COS],
        *([each] for each in (*others, *errors)),
    ]


def test_all_that_one_culprit_breaks_is_one_cause():
    same = [
        BLAMED,
        replace(BLAMED, check="annotations", kind="wrong", stage="captured"),
        replace(BLAMED, culprit=replace(BLAMED.culprit, line=9)),
        replace(BLAMED, check="expect", field="annotations", message="Node('sin')"),
    ]
    others = [
        replace(BLAMED, culprit=replace(BLAMED.culprit, function="fold")),
        replace(BLAMED, pattern="softmax"),
        replace(BLAMED, stage="pass:mine"),
        replace(BLAMED, stage="pass:yours"),
        replace(BLAMED, check="expect", field="source_fn", message="no rule agrees"),
        *(replace(BLAMED, check="capture", kind="raised", actual=each) for each in "ab"),
    ]
    assert group_by_cause([*same, *others]) == [same, *([each] for each in others)]
    text = describe_failure(Cell("case", "aot_joint", Status.FAILED, tuple(same[:3])))
    assert text.startswith(
        "annotations wrong; stack_trace missing at joint, captured (3 findings)\n"
        "  culprit:  fuse (torch/fuse.py:7)\n"
        "  example:  stack_trace missing at joint on sin\n"
    )


def test_new_causes_with_a_culprit_come_first_and_snapshots_last():
    known, snapshot = replace(SIN, known="old"), Finding("snapshot", "changed")
    one = Cell("a", "dynamo", Status.FAILED, (known, known, snapshot, SIN, COS, BLAMED))
    two = Cell("b", "dynamo", Status.FAILED, (snapshot, snapshot, BLAMED))
    causes = find_causes(report_of(one, two))
    assert [each.findings[0] for each in causes] == [BLAMED, SIN, snapshot, known]
    assert causes[0].by_cell == [(one, [BLAMED]), (two, [BLAMED])]
