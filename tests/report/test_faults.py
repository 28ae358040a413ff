"""Which changes of a snapshot's text are for the worse."""

import pytest

from conformance.baselines.snapshots.formats import with_header
from conformance.report.diff.faults import added_faults

SIN, COS, VIEW = (f"    {op} = aten.{op}.default(x): float32[3]" for op in ("sin", "cos", "view"))


def bad(row, checks="annotations"):
    return f"{row}  !! rejected by {checks}"


def text(*rows):
    return with_header("\n".join(["== joint ==", "graph forward", *rows, ""]))


@pytest.mark.parametrize(
    ("new", "added"),
    [
        ([bad(SIN), bad(COS)], [("joint", "aten.cos.default", "annotations")]),
        ([SIN, bad(COS)], [("joint", "aten.cos.default", "annotations")]),
        ([bad(SIN, "annotations, source_fn"), COS], [("joint", "aten.sin.default", "source_fn")]),
        (["raises KeyError"], [("joint", None, "capture")]),
        ([bad(VIEW), COS], []),
        ([SIN, COS], []),
        ([COS, VIEW, bad(SIN)], []),
    ],
)
def test_added_faults(new, added):
    assert added_faults(text(bad(SIN), COS), text(*new)) == added


def test_a_stage_that_refers_to_an_earlier_one_has_its_faults():
    old = text(bad(SIN), COS) + "\n== reloaded ==\nthe same as joint\n"
    assert added_faults(old, f"{old}!! but {bad(COS).strip()}\n") == [
        ("reloaded", "aten.cos.default", "annotations")
    ]
    assert added_faults(f"{old}!! but {SIN.strip()}\n", old) == [
        ("reloaded", "aten.sin.default", "annotations")
    ]


def test_a_text_from_before_the_marks_makes_no_fault_new():
    assert added_faults(text(SIN).partition("\n")[2], text(bad(SIN))) == []
