"""Rows that a rule rejects are marked, and format 1 sees none of that."""

import dataclasses

from msgspec.structs import replace

from conformance.baselines.snapshots import formats
from conformance.baselines.snapshots.formats import agree, in_format
from conformance.baselines.snapshots.text import render_trace
from conformance.data.results import Cell, Finding, Status
from conformance.data.trace import Graph, GraphNode, KernelMap, Stage, Trace, Witness
from conformance.judge.checking import Checked
from conformance.report.diff.cells import diff_cell

SINE = GraphNode("sin", "call", "aten.sin.default")


def stage(name, *faulty):
    return Stage(name, graphs=(Graph("forward", "forward", (replace(SINE, faulty=faulty),)),))


def texts(*stages, findings=()):
    """With marks, and as format 1 had it."""
    trace = Trace("inductor", Witness(), stages)
    marked = render_trace(trace, Checked(findings, (), stages, 0, None, (), trace.witness))
    old = in_format(render_trace(trace), 1)
    assert in_format(marked, 1) == old
    return marked, old


def test_a_rejected_row_names_its_rules():
    marked, old = texts(stage("joint", "stack_trace", "annotations"))
    assert marked.endswith("undeclared  !! rejected by annotations, stack_trace\n")
    assert old.startswith("== joint ==") and "!!" not in old


def test_a_stage_that_is_the_same_but_for_its_marks_says_so():
    marked, _ = texts(stage("first"), stage("second", "provenance"), stage("third"))
    row = "sin = aten.sin.default(): undeclared  !! rejected by provenance"
    assert marked.endswith(f"the same as first\n!! but {row}\n\n== third ==\nthe same as first\n")


def test_a_kernel_that_is_not_mapped_is_marked():
    kernels = Stage("kernels", "post_grad", kernels=(KernelMap("forward", built=("fused_0",)),))
    finding = Finding("provenance", "missing", "kernels", "fused_0", graph="forward")
    marked, _ = texts(stage("post_grad"), kernels, findings=(finding,))
    assert marked.endswith("  generated kernel: unmapped  !! rejected by provenance\n")


def test_marks_alone_are_no_difference_from_an_old_report():
    marked, old = texts(stage("joint", "annotations"))
    new, same, other = (
        Cell("a", "inductor", Status.PASSED, snapshot=each) for each in (marked, old, f"{old}x\n")
    )
    assert (len(diff_cell(same, new)), len(diff_cell(other, new))) == (0, 1)


def test_a_new_field_declares_its_format_and_older_texts_are_not_held_to_it(monkeypatch):
    old, _ = texts(stage("joint", "annotations"), stage("reloaded", "annotations"))
    fields, number = formats.all_fields(), formats.current_format() + 1
    added = dataclasses.replace(fields["annotations"], since_format=number)
    monkeypatch.setattr(formats, "all_fields", lambda: fields | {"added": added})
    new, _ = texts(stage("joint", "annotations"), stage("reloaded", "added", "annotations"))
    assert new.startswith(f"# format {number}\n") and "rejected by added" in new
    assert agree(old, new)
    assert not agree(old, texts(stage("joint", "added"), stage("reloaded", "added"))[0])


def test_a_source_line_that_quotes_a_mark_has_none():
    text = formats.with_header("== joint ==\n  `x  !! rejected by fake_value`\n")
    assert in_format(text, 1) == text.partition("\n")[2]


def test_a_rule_of_no_format_leaves_snapshots_as_they_were():
    plain, _ = texts(stage("joint", "annotations"))
    assert texts(stage("joint", "annotations", "fake_mode"))[0] == plain
