"""Accepted entries excuse what was found and nothing else, and the user's file stays theirs."""

import codecs
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from running import forked
from support import explain, write

from conformance import InputError
from conformance.baselines import accepted
from conformance.baselines.accepted import defects_with, unused_entries
from conformance.data.results import Cell, Environment, Finding, Report, Status
from conformance.data.trace import Culprit, Stage
from conformance.judge.verdict import Question
from conformance.report.json_file import read_report

ENVIRONMENT = Environment("2.13.0+cpu", "3.11.0", "cpu")


def accept_findings(file, report):
    return accepted.accept_findings(file, report, Question(is_audit=True))


def report_of(*findings, status=Status.FAILED, case="model.py:example", pipeline="dynamo"):
    cell = Cell(case, pipeline, status, findings, stages=(Stage("captured"),))
    return Report(1, ENVIRONMENT, (cell,))


def is_excused(file, finding, case="model.py:example", pipeline="dynamo", torch="2.13.0"):
    environment = replace(ENVIRONMENT, torch=torch)
    return bool(explain([finding], defects_with(file), case, pipeline, environment)[0].known)


@pytest.fixture
def project(tmp_path):
    return write(tmp_path / "my [own] project" / "passes.py", "").parent


@pytest.fixture
def file(project):
    return project / "ci" / "known.toml"


@pytest.fixture
def lost(project):
    return Finding(
        "annotations",
        "missing",
        "pass:fuse",
        "aten.mul.Tensor",
        expected={"a": 1, "b": 2},
        actual={"b": 2},
        traits=("forward",),
        culprit=Culprit(str(project / "passes.py"), "fuse", 3),
    )


@pytest.mark.parametrize(
    "change",
    [
        {"check": "stack_trace"},
        {"kind": "wrong"},
        {"stage": "pass:other"},
        {"op": "aten.add.Tensor"},
        {"actual": {}},
        {"actual": {"a": 1}},
        {"traits": ("backward",)},
        {"culprit": None},
    ],
    ids=str,
)
def test_another_fault_of_the_same_pass_stays_new(file, lost, change):
    assert accept_findings(file, report_of(lost)) == 1
    assert is_excused(file, lost) and not is_excused(file, replace(lost, **change))


def test_another_pass_stays_new_even_under_the_same_name(file, lost, project):
    accept_findings(file, report_of(lost))
    for other in ({"function": "split"}, {"file": str(project / "other" / "passes.py")}):
        assert not is_excused(file, replace(lost, culprit=replace(lost.culprit, **other)))


def test_two_faults_do_not_excuse_their_mixture(file, lost):
    other = replace(lost, op="aten.add.Tensor", traits=("backward",))
    accept_findings(file, report_of(lost, other))
    assert is_excused(file, lost) and is_excused(file, other)
    assert not is_excused(file, replace(lost, traits=("backward",)))


def test_an_entry_outlives_a_move_a_link_an_edit_and_an_upgrade(file, lost, project, tmp_path):
    accept_findings(file, report_of(lost))
    assert str(tmp_path) not in file.read_text()
    moved = Path(shutil.move(project, tmp_path / "moved"))
    (tmp_path / "link").symlink_to(moved)
    for folder in (moved, tmp_path / "link"):
        found = replace(lost, culprit=Culprit(str(folder / "passes.py"), "fuse", 30))
        assert is_excused(moved / "ci/known.toml", found, case="a/b.py:other", torch="2.16.0")


def test_a_pass_in_a_notebook_is_known_by_its_name(file, lost):
    def in_cell(number):
        return replace(lost, culprit=Culprit(f"/tmp/ipykernel_{number}/7.py", "fuse", 1))

    accept_findings(file, report_of(in_cell(1)))
    assert is_excused(file, in_cell(2))


@pytest.mark.parametrize("check", ["outputs", "expect"])
def test_what_is_on_no_node_is_accepted_for_one_model_and_one_result(file, check):
    wrong = Finding(check, "wrong", "kernels", message="output 0['a']")
    accept_findings(file, report_of(wrong, case="/work/model.py:example"))
    assert is_excused(file, wrong) and is_excused(file, wrong, case="../src/model.py:example")
    assert not is_excused(file, wrong, case="other_model.py:example")
    assert not is_excused(file, replace(wrong, message="output 1"))


def test_an_error_is_accepted_for_that_message_alone(file):
    raised = Finding("capture", "raised", "joint", actual='KeyError: "a\\b" (size 3)')
    accept_findings(file, report_of(raised))
    assert is_excused(file, raised)
    assert not is_excused(file, replace(raised, actual='KeyError: "a\\b" (size 4)'))
    assert not is_excused(file, replace(raised, actual='KeyError: "c"'))


def test_a_cell_that_broke_is_never_accepted(file, lost):
    assert accept_findings(file, report_of(lost, status=Status.ERROR)) == 0
    assert not is_excused(file, lost)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("start", [b"", codecs.BOM_UTF8])
def test_the_file_is_only_added_to(file, lost, start, line_end):
    accept_findings(file, report_of(lost))
    text = "# Größe\ninherit = false\n" + file.read_text(encoding="utf-8") + "# the end"
    file.write_bytes(before := start + text.encode().replace(b"\n", line_end))
    other = replace(lost, op="aten.add.Tensor")
    assert accept_findings(file, report_of(lost, other)) == 1
    after = file.read_bytes()
    assert after.startswith(before + line_end)
    assert not {*b"\r\n"} & {*after.replace(line_end, b"")}
    own = [defect for defect in defects_with(file) if not defect.is_shipped]
    assert len(own) == 2 and is_excused(file, other)
    assert accept_findings(file, report_of(lost, other)) == 0 and file.read_bytes() == after


def test_a_file_that_cannot_take_entries_is_left_as_it_is(file, lost):
    write(file, "defect = []\n")
    with pytest.raises(InputError, match=r"known\.toml is unchanged"):
        accept_findings(file, report_of(lost))
    assert file.read_text() == "defect = []\n"


def test_an_entry_is_called_unused_only_by_an_audit_that_could_have_met_it(file, lost):
    def notes(report, stopped_early=False):
        return list(unused_entries(file, report, stopped_early=stopped_early))

    accept_findings(file, report_of(lost))
    (note,) = notes(report_of(status=Status.PASSED))
    assert "fuse-annotations-missing" in note and "no longer matches" in note
    assert not notes(report_of(lost))
    assert not notes(report_of(pipeline="inductor"))
    assert not notes(report_of(status=Status.ERROR))
    assert not notes(report_of(), stopped_early=True)
    assert "for other models" in notes(report_of(case="model.py:another"))[0]


def test_a_message_with_control_characters_is_accepted(file):
    raised = Finding("capture", "raised", "joint", actual="Error: \x1b[31m'größe'\x7f\n\tnext")
    accept_findings(file, report_of(raised))
    assert is_excused(file, raised)


def test_a_file_cannot_call_its_entry_shipped(file, lost):
    accept_findings(file, report_of(lost))
    file.write_text(file.read_text().replace("[[defect]]", "[[defect]]\nis_shipped = true"))
    with pytest.raises(InputError, match="no key `is_shipped`"):
        defects_with(file)


MODELS = """
    import torch
    from torch.fx.traceback import annotate

    class Writes(torch.nn.Module):
        def __init__(self, annotation):
            super().__init__()
            self.annotation = annotation

        def forward(self, x):
            with annotate(self.annotation):
                x.add_(1)
            return x.sin()

    def annotated():
        return Writes({"pp_stage": 1}), (torch.ones(3),)

    def plain():
        return Writes({}), (torch.ones(3),)

    def forget(module):
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)

    def tag(module):
        for node in module.graph.nodes:
            node.meta["my_key"] = 1

    def slightly_off(module, inputs):
        return lambda *args: [result * 1.01 for result in module(*args)]
"""


@pytest.mark.parametrize(
    ("arguments", "row"),
    [
        ("annotated --pipeline aot_joint", ("annotations", "annotation")),
        ("plain --pipeline aot_joint --only source_fn", ("source_fn", "only")),
        ("plain --pipeline dynamo --pass captured=m.py:forget", ("stack_trace", None)),
        (
            "plain --pipeline export_strict --pass captured=m.py:tag --only my_key",
            ("own_keys", None),
        ),
        ("plain --backend m.py:slightly_off", ("outputs", None)),
    ],
)
def test_accepting_excuses_every_row_of_the_verdict(tmp_path, arguments, row):
    write(tmp_path / "m.py", MODELS)
    audit = ["audit", *f"m.py:{arguments}".split(), "--inference", "--json", "run.json"]
    ran = forked(*audit, cwd=tmp_path)
    assert ran.status == 1, ran.text
    (cell,) = read_report(tmp_path / "run.json").cells
    assert row in {(finding.check, finding.unexcused) for finding in cell.unexplained}
    for options in (["--accept"], []):
        ran = forked(*audit, "--known", "known.toml", *options, cwd=tmp_path)
        assert ran.status == 0 and "no longer matches" not in ran.text, ran.text


@pytest.mark.parametrize("moved", ["train.py:44", "src/train.py:44 #2"])
def test_a_watchs_entry_outlasts_an_edit_that_moves_the_compilation(file, moved):
    on_no_node = Finding("provenance", "missing", "kernels", expected="a mapping", actual={})
    assert accept_findings(file, report_of(on_no_node, case="train.py:41")) == 1
    assert accept_findings(file, report_of(on_no_node, case=moved)) == 0
    (note,) = unused_entries(file, report_of(case=moved), stopped_early=False)
    assert note.endswith("delete it")
