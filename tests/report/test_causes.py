"""One grouping by cause serves every view."""

from msgspec.structs import replace
from sample_reports import report_of

from conformance.auditing.summary import summary_text
from conformance.data.results import Cell, Finding, Status
from conformance.report.causes import by_cause
from conformance.report.panes import cell_view
from conformance.report.wording import failure_text

SIN = Finding("stack_trace", "missing", "joint", "sin", "x.sin()")
COS = replace(SIN, op="cos", source="x.cos()")


def test_ops_do_not_split_a_cause_and_no_view_loses_one():
    cell = Cell("case", "aot_joint", Status.FAILED, (SIN, COS))
    for text in (failure_text(cell), summary_text(report_of(cell))):
        assert text.count("stack_trace missing") == 1
        assert "source:   x.sin()" in text and "also:     cos from x.cos()" in text
    assert len(cell_view(cell, {}).causes) == 1


def test_what_tells_causes_apart():
    changes = {"check": "annotations", "kind": "wrong", "stage": "captured", "pattern": "fuse"}
    changes |= {"inductor_pass": "reinplace", "message": "another expectation", "known": "old"}
    others = [replace(SIN, **{name: value}) for name, value in changes.items()]
    errors = [Finding("capture", "raised", actual=f"Failed:\n{each}") for each in "ab"]
    assert by_cause([SIN, *others, *errors, COS]) == [
        [SIN, COS],
        *([each] for each in (*others, *errors)),
    ]
