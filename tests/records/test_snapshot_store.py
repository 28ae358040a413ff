"""Layered snapshots, updates that are filtered or cut short, and orphans."""

import itertools
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import write

from conformance.basics.errors import InputError
from conformance.data.results import Cell, Environment, Finding, Report, Shard, Status
from conformance.records.orphans import find_orphans, prune
from conformance.records.snapshots import store as store_module
from conformance.records.snapshots.environments import Recorded, read_recorded, write_recorded
from conformance.records.snapshots.store import open_store
from conformance.records.snapshots.update import apply_report
from conformance.records.suite import Suite

LISTED = Recorded("2.13.0", {"cpu": ("2.11.0", "2.13.0", "2.16.0"), "cuda": ("2.13.0",)})
OLD, BASE, NEW, GPU = ALL = [
    Environment(torch, "3.11.7", device)
    for device, each in LISTED.releases.items()
    for torch in each
]


def cell(text, case="a", **fields):
    return Cell(case, "dynamo", Status.PASSED, snapshot=text, **fields)


def record(folder, environment, *cells, **fields):
    return apply_report(Report(1, environment, cells, **fields), folder)


def resolved(folder, environment, case="a"):
    return open_store(folder, environment).baseline(case, "dynamo")


def names(folder):
    return sorted(path.name for path in folder.rglob("*.txt"))


def on(torch):
    return Environment(torch, "3.11.7", "cpu")


@pytest.fixture
def folder(tmp_path):
    write_recorded(tmp_path / "snapshots", LISTED)
    record(tmp_path / "snapshots", BASE, cell("base\n"))
    return tmp_path / "snapshots"


@settings(max_examples=40, deadline=None, database=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(ALL), st.sampled_from(["x\n", "y\n", "z\n"]))))
def test_recording_one_environment_never_changes_another(updates):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_recorded(folder, LISTED)
        record(folder, BASE, cell("x\n"))
        expected = dict.fromkeys(ALL, "x\n")
        for environment, text in updates:
            record(folder, environment, cell(text))
            expected[environment] = text
            assert {each: resolved(folder, each) for each in ALL} == expected
            assert len(names(folder)) == 1 + sum(t != expected[BASE] for t in expected.values())


def test_an_unchanged_snapshot_is_not_rewritten(folder):
    before = (folder / "a/dynamo.txt").stat()
    assert record(folder, BASE, cell("base\n")).written == ()
    assert (folder / "a/dynamo.txt").stat().st_ino == before.st_ino


def test_an_update_cut_short_at_any_write_harms_no_other_environment(tmp_path, monkeypatch):
    real = store_module.write_atomically
    for allowed in itertools.count():
        folder, writes = tmp_path / str(allowed), itertools.count()
        write_recorded(folder, LISTED)
        record(folder, BASE, cell("base\n"))
        record(folder, NEW, cell("new\n"))

        def interrupted(path, text, writes=writes, allowed=allowed):
            if next(writes) == allowed:
                raise KeyboardInterrupt
            real(path, text)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(store_module, "write_atomically", interrupted)
                record(folder, BASE, cell("new\n"))
            break
        except KeyboardInterrupt:
            assert [resolved(folder, each) for each in ALL] == ["base\n"] * 2 + ["new\n", "base\n"]
        record(folder, BASE, cell("new\n"))
        assert names(folder) == ["dynamo.cpu-2.11.txt", "dynamo.cuda-2.13.txt", "dynamo.txt"]
    assert allowed == 3


@pytest.mark.parametrize(
    "part", [{"filtered": True}, {"partial": True}, {"shard": Shard(1, 2, "")}]
)
def test_part_of_a_run_deletes_nothing_and_lists_no_release(folder, part):
    record(folder, on("2.17.0"), cell("b\n", case="b"), **part)
    assert resolved(folder, BASE) == "base\n"
    assert read_recorded(folder) == LISTED


def test_a_whole_run_lists_its_release_and_a_patch_release_takes_its_place(folder):
    for torch in ("2.17.0+cu130", "2.13.1"):
        assert record(folder, on(torch), cell("base\n")).recorded_environment
    listed = read_recorded(folder)
    assert listed.releases["cpu"] == ("2.11.0", "2.13.1", "2.16.0", "2.17.0")
    assert listed.default == "2.13.1"


def test_only_a_snapshot_finding_can_be_answered_by_a_snapshot(folder):
    stale = cell("new\n", case="b", findings=(Finding("snapshot", "changed"),))
    faulty = cell("new\n", findings=(Finding("annotations", "missing"),))
    update = record(folder, BASE, stale, faulty)
    assert (update.written, update.refused) == ((stale,), (faulty,))
    assert resolved(folder, BASE) == "base\n"


def test_a_nightly_reads_the_nearest_baseline_and_records_none(folder):
    record(folder, NEW, cell("new\n"))
    nightly = on("2.17.0.dev20261201")
    assert resolved(folder, nightly) == "new\n"
    with pytest.raises(InputError, match="not a release"):
        record(folder, nightly, cell("nightly\n"))


def test_orphans_are_found_without_running_a_case_and_go_only_when_pruned(folder):
    cases = folder.parent / "cases"
    write(cases / "a.py", "raise SystemExit\ncase = Case(model=m, inputs=i)")
    write(cases / "few.py", "case = Case(model=m, inputs=i, pipelines=['eager'])")
    write(cases / "probe.py", "case = Probe(run=f, expected=1)")
    write(cases / "computed.py", "case = Case(model=m, inputs=i, pipelines=NAMES)")
    write(cases / "unpacked.py", "case = Case(**shared)")
    write(cases / "typo.py", "case = Case(")
    live = ["a/dynamo.txt", "a/eager.cuda-2.13.txt", "few/eager.txt", "probe/probe.txt"]
    live += ["computed/symbolic.txt", "unpacked/symbolic.txt", "typo/dynamo.txt", "README.md"]
    dead = ["gone/b/eager.txt", "few/dynamo.txt", "a/symbolic.txt", "a/dynamo.cpu-2.12.txt"]
    dead += ["probe/eager.txt", "a/.dynamo.txt.77.tmp"]
    for name in live + dead:
        write(folder / name, "text")
    orphans = find_orphans(Suite(cases), folder)
    assert set(orphans) == {folder / name for name in dead}
    assert all(path.exists() for path in orphans)
    prune(orphans, folder)
    assert [name for name in live + dead if (folder / name).exists()] == live
    assert not (folder / "gone").exists()


def test_an_empty_suite_does_not_orphan_every_snapshot(folder):
    (folder.parent / "cases").mkdir()
    with pytest.raises(InputError, match="no case files"):
        find_orphans(Suite(folder.parent / "cases"), folder)
