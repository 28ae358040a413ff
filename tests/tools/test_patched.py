"""The patches apply, never to the installed torch, and a run that falls short is a problem."""

import ast
import subprocess
from pathlib import Path

import pytest
import torch
from sample_reports import report_of
from support import REPOSITORY, write

from conformance.baselines.suite import Suite
from conformance.data.errors import InputError
from conformance.data.results import Cell, Finding, Status
from tools.patched.judging import find_problems, list_ended, set_aside_uncovered, summarize_suite
from tools.patched.torch_copy import TorchCopy, read_patch

PATCHES = [read_patch(file) for file in sorted(REPOSITORY.glob("patches/*.patch"))]
DEFECTS = Suite(REPOSITORY / "cases").own_defects()
COPY_PATCH = [patch for patch in PATCHES if patch.root == "copy-loses-metadata"]
PIN = ("mutations/annotated_row_view", "aot_joint")


def write_patch(folder, name, hunk, path="a.py"):
    header = f"Fits torch 2.13.0.\n\n--- a/torch/{path}\n+++ b/torch/{path}\n"
    return read_patch(write(folder / f"{name}.patch", header + hunk))


@pytest.fixture
def small_copy(tmp_path):
    """A copy of a torch of one file, inside a repository, as build/patched is."""
    write(tmp_path / "site/torch/a.py", "one\ntwo\nthree\n")
    write(tmp_path / "site/torch/lib/libtorch.so", "")
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    copy = TorchCopy(tmp_path / "site/torch", tmp_path / "build/patched")
    copy.create()
    return copy


def test_each_patch_is_named_after_a_root_and_has_no_context():
    roots = {defect.slug for defect in DEFECTS if defect.root is None}
    assert PATCHES and {patch.root for patch in PATCHES} <= roots
    for patch in PATCHES:
        hunks = patch.file.read_text(encoding="utf-8").partition("\n@@")[2]
        assert hunks and "\n " not in hunks, patch.root


def test_the_patches_apply_alone_and_in_any_order(tmp_path):
    if {patch.release for patch in PATCHES} != {torch.__version__.partition("+")[0]}:
        pytest.skip("the patches fit another release")
    copy = TorchCopy(Path(torch.__file__).parent, tmp_path)
    paths = {path for patch in PATCHES for path in patch.paths}
    for path in paths:
        write(tmp_path / "torch" / path, (copy.installed / path).read_text(encoding="utf-8"))
    for patch in PATCHES:
        with copy.patched([patch]):
            for path in patch.paths:
                assert (tmp_path / "torch" / path).read_bytes() != (
                    copy.installed / path
                ).read_bytes()
    with copy.patched(PATCHES):
        for path in paths:
            ast.parse((tmp_path / "torch" / path).read_bytes())
    assert copy.list_order_dependent(PATCHES) == []


def test_a_patch_changes_only_the_copy_and_is_undone(small_copy, tmp_path):
    copied = small_copy.folder / "torch/a.py"
    with small_copy.patched([write_patch(tmp_path, "p", "@@ -2 +2 @@\n-two\n+2\n")]):
        assert copied.read_text() == "one\n2\nthree\n"
        assert (small_copy.installed / "a.py").read_text() == "one\ntwo\nthree\n"
    assert copied.read_text() == "one\ntwo\nthree\n"
    small_copy.create()  # again, over the links of the last time
    assert (small_copy.installed / "lib/libtorch.so").exists()


def test_insertions_that_shift_one_another_are_found(small_copy, tmp_path):
    first = write_patch(tmp_path, "first", "@@ -1,0 +2,2 @@\n+a\n+b\n")
    second = write_patch(tmp_path, "second", "@@ -2,0 +3 @@\n+c\n")
    assert small_copy.list_order_dependent([first, second]) == ["a.py"]


def test_bad_patches_and_a_copy_onto_itself_are_refused(small_copy, tmp_path):
    with pytest.raises(InputError, match="does not apply"):
        small_copy.apply(write_patch(tmp_path, "p", "@@ -2 +2 @@\n-four\n+4\n"))
    with pytest.raises(InputError, match="only links to"):
        write_patch(tmp_path, "p", "", path="lib/libtorch.so")
    with pytest.raises(InputError, match="names no release"):
        read_patch(write(tmp_path / "p.patch", "--- a/torch/a.py\n"))
    with pytest.raises(InputError, match="the torch in use"):
        TorchCopy(small_copy.installed, small_copy.installed.parent).create()


def test_a_patch_must_end_the_entries_of_its_root():
    ended = {defect.slug for defect in list_ended(COPY_PATCH, DEFECTS)}
    assert {"copy-loses-metadata", "training-copy-has-no-stack-trace"} <= ended
    assert "reinplace-drops-metadata" not in ended


@pytest.mark.parametrize(
    ("status", "finding", "problem"),
    [
        (Status.FAILED, Finding("snapshot", "changed"), None),
        (Status.FAILED, Finding("known_defect", "vanished"), None),
        (Status.KNOWN, Finding("annotations", "missing", known="another-defect"), None),
        (
            Status.KNOWN,
            Finding("annotations", "missing", known="copy-loses-metadata"),
            "still shows",
        ),
        (Status.FAILED, Finding("outputs", "wrong"), "has a new finding"),
        (Status.FAILED, Finding("known_defect", "spread"), "has a new finding"),
        (Status.ERROR, None, "broke"),
        (Status.UNSUPPORTED, None, "did not run"),
    ],
)
def test_what_is_a_problem(status, finding, problem):
    ended = [defect for defect in DEFECTS if defect.slug == "copy-loses-metadata"]
    report = report_of(Cell(*PIN, status, (finding,) if finding else ()))
    found = list(find_problems(report, ended))
    assert len(found) == bool(problem) and all(problem in text for text in found)


def test_the_summary_counts_cells_that_a_changed_snapshot_has_failed():
    changed = Finding("snapshot", "changed")
    report = report_of(
        Cell("a", "dynamo", Status.FAILED, (changed, Finding("outputs", "wrong", known="bad-sum"))),
        Cell("readers/b", "probe", Status.FAILED, (changed,)),
        Cell("readers/c", "probe", Status.KNOWN, (Finding("expect", "wrong", known="lost"),)),
        Cell("readers/d", "probe", Status.UNSUPPORTED),
    )
    assert list(summarize_suite(report)) == [
        "2 of the 3 cells that ran still show a known defect",
        "1 of the 2 readers' cases pass; what remains: lost",
        "results differ from eager's in 1 cells; what remains: bad-sum",
    ]


def test_a_patch_alone_may_uncover_only_another_entry():
    ended = [defect for defect in DEFECTS if defect.slug == "copy-loses-metadata"]
    findings = (
        Finding("module_stack", "wrong", "joint", node="sin", known="other"),
        Finding("expect", "wrong", "joint", node="sin", field="module_stack"),
        Finding("known_defect", "spread", expected="third"),
        Finding("expect", "wrong", "joint", node="cos", field="module_stack"),
        Finding("known_defect", "spread", expected="copy-loses-metadata"),
    )
    report, uncovered = set_aside_uncovered(report_of(Cell(*PIN, Status.FAILED, findings)), ended)
    assert uncovered == ["other", "third"]
    assert report.cells[0].unexplained == findings[3:]
