"""The table of verdicts, on hand-built findings."""

import pytest
from msgspec.structs import replace

from conformance.data.results import Cell, Finding, Status
from conformance.data.trace import Culprit, Raised, Stage
from conformance.judge.verdict import Explanation, Question, verdict

SHIPPED, OWN = Explanation("torchs", is_shipped=True), Explanation("mine", is_shipped=False)
RUN, AUDIT = Question(), Question(is_audit=True)
TRACE = Finding("stack_trace", "missing", "joint", expected="x.sin()")
NUMBERS = Finding("outputs", "wrong", "joint", size=0.5)
RAISED = Finding("capture", "raised", "joint")


def annotation(expected, actual):
    return Finding("annotations", "wrong", "joint", expected=expected, actual=actual)


def judge(finding, question, *entries):
    return verdict(Cell("m", "aot_joint", Status.PASSED, (finding,)), question, [entries])


@pytest.mark.parametrize(
    ("finding", "in_run", "in_audit"),
    [
        (NUMBERS, "numbers", "numbers"),
        (replace(TRACE, stage="pass:mine"), "pass", "pass"),
        (replace(TRACE, culprit=Culprit("mine.py", "_", 1, is_users=True)), "pass", "pass"),
        (annotation({"pp_stage": 1}, {}), None, "annotation"),
        (annotation({"pp_stage": 1}, {"pp_stage": 2}), None, "annotation"),
        (annotation({"audit_module": "a"}, {"pp_stage": 1}), None, "annotation"),
        (annotation({"audit_module": "a", "pp_stage": 1}, {"pp_stage": 1}), None, None),
        (TRACE, None, None),
    ],
)
def test_what_a_shipped_entry_excuses(finding, in_run, in_audit):
    for question, unexcused in ((RUN, in_run), (AUDIT, in_audit)):
        assert judge(finding, question).status is Status.FAILED
        assert judge(finding, question, SHIPPED, OWN).status is Status.KNOWN
        (judged,) = judge(finding, question, SHIPPED).findings
        wanted = (None, "torchs", unexcused) if unexcused else ("torchs", None, None)
        assert (judged.known, judged.cause, judged.unexcused) == wanted


@pytest.mark.parametrize(
    ("finding", "only", "status"),
    [
        (TRACE, "stack_trace", Status.FAILED),
        (TRACE, "annotations", Status.PASSED),
        (Finding("module_stack", "missing"), "nn_module_stack", Status.FAILED),
        (Finding("symbolic_sizes", "wrong"), "val", Status.FAILED),
        (annotation({"pp_stage": 1}, {}), "custom", Status.FAILED),
        (annotation({"pp_stage": 1}, {}), "pp_stage", Status.FAILED),
        (annotation({"pp_stage": 1, "tp": 0}, {"pp_stage": 1}), "pp_stage", Status.PASSED),
        (NUMBERS, "annotations", Status.FAILED),
        (RAISED, "annotations", Status.KNOWN),
    ],
)
def test_only_the_named_fields_decide(finding, only, status):
    cell = judge(finding, Question(is_audit=True, only=(only,)), SHIPPED)
    assert cell.status is status
    assert len(cell.ignored) == (status is Status.PASSED)


def test_a_cell_can_be_judged_again():
    question = Question(is_audit=True, only=("stack_trace",))
    cell = Cell("m", "aot_joint", Status.PASSED, (TRACE, annotation({"a": 1}, {})))
    once = verdict(cell, question, [[SHIPPED], []])
    assert verdict(once, question, [[SHIPPED]]) == once
    assert verdict(once, question, [[OWN]]).status is Status.KNOWN


@pytest.mark.parametrize(
    ("parent", "explained", "strict", "status", "left"),
    [
        ("captured", [[], []], False, Status.FAILED, ["stack_trace"]),
        ("captured", [[SHIPPED], []], False, Status.UNSUPPORTED, ["stack_trace"]),
        ("captured", [[SHIPPED], []], True, Status.FAILED, ["stack_trace"]),
        ("captured", [[SHIPPED], [SHIPPED]], False, Status.KNOWN, ["stack_trace", "capture"]),
        ("captured", [[SHIPPED], [SHIPPED]], True, Status.FAILED, ["stack_trace", "capture"]),
        ("pass:mine", [[SHIPPED], []], False, Status.FAILED, ["stack_trace", "capture"]),
    ],
)
def test_a_refusal_hides_nothing(parent, explained, strict, status, left):
    stages = (Stage(parent), Stage("joint", parent, raised=Raised(("UserError",), "no", "no")))
    cell = Cell("m", "aot_joint", Status.PASSED, (TRACE, RAISED), stages=stages)
    cell = verdict(cell, Question(is_audit=True, strict=strict), explained)
    assert (cell.status, [finding.check for finding in cell.findings]) == (status, left)
