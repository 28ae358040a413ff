"""Options mean the same by either door, and in workers."""

import json
import shlex

import pytest
from running import case_text, forked, probe_text, read_cells
from support import write

from conformance.baselines.snapshots.environments import (
    RecordedReleases,
    read_recorded,
    write_recorded,
)

DEFECTS = """
    inherit = false
    [[defect]]
    slug = "tanh-is-lost"
    summary = "There is no tanh."
    torch = ">=2.9"
    case = "known"
    pipeline = "dynamo"
    match = [{check = "expect", op = "tanh"}]
"""
OTHER = RecordedReleases("2.0.0", {"cpu": ("2.0.0",)})


def plain_pytest(project, *args):
    write(project / "pytest.ini", "[pytest]\nconformance_cases = cases\n")
    plugins = ("-p", "conformance.plugin", "-p", "no:cacheprovider")
    return forked(*plugins, *args, cwd=project, main=pytest.main)


@pytest.fixture
def known(tmp_path):
    write(tmp_path / "cases/known_defects.toml", DEFECTS)
    write(
        tmp_path / "cases/known.py", case_text(fields='pipelines=["dynamo"], expect=[Node("tanh")]')
    )
    update = ("--snapshots", "snapshots", "--snapshot-update")
    assert forked("run", "-n0", *update, cwd=tmp_path).status == 0
    return tmp_path


def test_strict_excuses_nothing_and_changes_nothing_else(known):
    ran = forked("run", "-n0", "--strict", "--json", "run.json", cwd=known)
    (cell,) = read_cells(known / "run.json").values()
    assert (ran.status, cell["drift"]) == (1, [])
    assert [(finding["check"], finding["known"]) for finding in cell["findings"]] == [
        ("expect", None)
    ]
    assert "--strict" in shlex.split(cell["rerun"])
    assert "1 failed" in plain_pytest(known, "cases", "--strict-defects").text


def test_a_worker_gets_the_run_that_was_resolved(known):
    ran = forked("run", "-n1", "--timeout", 77, "--json", "run.json", cwd=known)
    (cell,) = read_cells(known / "run.json").values()
    assert (ran.status, cell["status"]) == (0, "known")
    assert cell["rerun"] == "conformance run cases/known.py --pipeline dynamo --timeout 77"
    assert not json.loads((known / "run.json").read_bytes())["filtered"]


@pytest.fixture
def second_release(tmp_path):
    write(tmp_path / "cases/a.py", case_text(fields='pipelines=["eager", "dynamo"]'))
    write(tmp_path / "cases/b.py", probe_text("return 1", expected=1))
    write_recorded(tmp_path / "snapshots", OTHER)
    return tmp_path


@pytest.mark.parametrize(
    "args",
    [
        ["cases", "-k", "eager"],
        ["cases", "--deselect", "cases/a.py::a[dynamo]"],
        ["cases", "--deselect", "cases/a.py", "-n1"],
        ["cases", "--ignore", "cases/b.py"],
        ["cases/a.py::a[eager]", "cases/b.py"],
    ],
    ids=" ".join,
)
def test_no_way_of_leaving_out_a_cell_lists_a_release(second_release, args):
    ran = plain_pytest(second_release, "--snapshot-update", *args)
    assert ran.status == 0 and "not added to the recorded releases" in ran.text, ran.text
    assert read_recorded(second_release / "snapshots") == OTHER


def test_a_whole_run_lists_its_release_even_through_a_link(second_release):
    (second_release / "cases").symlink_to(
        (second_release / "cases").rename(second_release / "store")
    )
    ran = plain_pytest(second_release, "cases", "--snapshot-update")
    assert "3 passed" in ran.text, ran.text
    assert len(read_recorded(second_release / "snapshots").releases["cpu"]) == 2
