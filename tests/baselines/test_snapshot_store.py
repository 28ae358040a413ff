"""Layered snapshots, updates that are filtered or cut short, and orphans."""

import codecs
import itertools
import tempfile
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from running import contents
from support import write

from conformance.baselines.pruning import change_releases, find_orphans, prune
from conformance.baselines.snapshots.environments import (
    RecordedReleases,
    read_recorded,
    write_recorded,
)
from conformance.baselines.snapshots.formats import agree, with_header
from conformance.baselines.snapshots.store import apply_report, open_store
from conformance.baselines.suite import Suite
from conformance.data.errors import InputError
from conformance.data.results import Cell, Environment, Finding, Report, Shard, Status

LISTED = RecordedReleases("2.13.0", {"cpu": ("2.11.0", "2.13.0", "2.16.0"), "cuda": ("2.13.0",)})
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
    return open_store(folder, environment).read(case, "dynamo")[1]


def names(folder):
    return sorted(path.name for path in folder.glob("*/*"))


def on(torch):
    return Environment(torch, "3.11.7", "cpu")


@pytest.fixture
def folder(tmp_path):
    write_recorded(tmp_path / "snapshots", LISTED)
    record(tmp_path / "snapshots", BASE, cell("base\n"))
    return tmp_path / "snapshots"


ROWS = st.sampled_from(
    ["x", "y", "", " ", "-x", "for cpu-2.11", "@@ row 1", "a, b" * 60, "z" * 300]
)
ROWS |= st.sampled_from(["a = f(b, c)", "a = g(b, c)", "a = f(b, c)  [-d-]{+e+}"])
TEXTS = st.lists(ROWS, max_size=8).map(lambda rows: "\n".join([*rows, "end\n"]))


@settings(max_examples=150, deadline=None, database=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from([*ALL, on("2.12.0")]), TEXTS, st.booleans())))
def test_recording_one_environment_never_changes_another(updates):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_recorded(folder, LISTED)
        record(folder, BASE, cell("x\n"))
        expected = dict.fromkeys(ALL, "x\n")
        for environment, text, newer in updates:
            text = with_header(text) if newer else text
            record(folder, environment, cell(text), filtered=True)
            if newer or not agree(text, expected.get(environment)):
                expected[environment] = text
            assert {each: resolved(folder, each) for each in expected} == expected
            assert set(names(folder)) <= {"dynamo.txt", "dynamo.diff"}
        lines = [line for path in folder.glob("a/*") for line in path.read_text().split("\n")]
        assert max(map(len, lines)) <= 120


def test_a_difference_is_stored_once_for_all_who_share_it(folder):
    record(folder, BASE, cell("== joint ==\na\nb\nc\nd\ne\n"))
    for each, row in ((OLD, "C"), (NEW, "C"), (GPU, "c")):
        record(folder, each, cell(f"== joint ==\na\nb\n{row}\nd\ne\n"))
    stored = "for cpu-2.11, cpu-2.16\n@@ row 4, in joint\n-c\n+C\n"
    assert (folder / "a/dynamo.diff").read_text() == stored
    for path in folder.glob("a/*"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert resolved(folder, OLD) == "== joint ==\na\nb\nC\nd\ne\n"


def test_a_row_that_differs_in_a_word_takes_one_line(folder):
    record(folder, BASE, cell("a = f(b)  | from c\n"))
    record(folder, OLD, cell("a = f(b)  | from d\n"))
    assert "\n~a = f(b)  | from [-c-]{+d+}\n" in (folder / "a/dynamo.diff").read_text()


def test_a_difference_that_no_longer_applies_is_an_error_until_the_base_is_back(folder):
    record(folder, OLD, cell("old\n"))
    write(folder / "a/dynamo.txt", "edited\n")
    before = contents(folder)
    for attempt in (partial(resolved, folder, OLD), partial(record, folder, BASE, cell("new\n"))):
        with pytest.raises(InputError, match=r"cpu-2\.11 does not apply to dynamo\.txt"):
            attempt()
    assert contents(folder) == before
    record(folder, BASE, cell("base\n"))
    assert [resolved(folder, each) for each in ALL] == ["old\n", "base\n", "base\n", "base\n"]


def test_a_merge_conflict_in_a_difference_is_an_error(folder):
    write(folder / "a/dynamo.diff", "for cpu-2.11\n<<<<<<< HEAD\n")
    with pytest.raises(InputError, match=r"dynamo\.diff: '<<<<<<< HEAD' is no part"):
        resolved(folder, OLD)


def test_a_release_that_is_recorded_in_part_reads_what_it_recorded(folder):
    record(folder, NEW, cell("new\n"))
    record(folder, on("2.17.0"), cell("base\n"), filtered=True)
    assert resolved(folder, on("2.17.0")) == "base\n"
    record(folder, NEW, cell("base\n"))
    assert record(folder, on("2.17.0"), cell("base\n")).recorded_environment
    assert names(folder) == ["dynamo.txt"]


MARKED = with_header("row  !! rejected by annotations\n")


def differs(folder, environment, text):
    return open_store(folder, environment).compare(cell(text)) is not None


def test_format_1_is_held_to_no_marks_until_each_environment_is_recorded_again(tmp_path):
    write_recorded(tmp_path, replace(LISTED, format=1))
    write(tmp_path / "a/dynamo.txt", "row\n")
    write(tmp_path / "a/dynamo.cpu-2.11.txt", "old\n")
    assert not differs(tmp_path, BASE, MARKED)
    assert differs(tmp_path, OLD, MARKED)

    record(tmp_path, BASE, cell(MARKED))
    assert (read_recorded(tmp_path).format, names(tmp_path)) == (3, ["dynamo.diff", "dynamo.txt"])
    assert [resolved(tmp_path, each) for each in ALL] == ["old\n", MARKED, "row\n", "row\n"]
    assert [differs(tmp_path, each, with_header("row\n")) for each in (BASE, NEW)] == [True, False]


def test_a_report_of_format_1_keeps_the_marks_unless_it_differs(folder):
    record(folder, BASE, cell(MARKED))
    assert record(folder, BASE, cell("row\n")).written == ()
    assert resolved(folder, BASE) == MARKED
    record(folder, BASE, cell("other\n"))
    assert resolved(folder, BASE) == "other\n"


def test_a_folder_that_cannot_be_written_is_an_error(tmp_path):
    with pytest.raises(InputError, match=r"cannot write .*file"):
        record(write(tmp_path / "file", "") / "snapshots", BASE, cell("x\n"))


def test_an_unchanged_snapshot_is_not_rewritten(folder):
    before = (folder / "a/dynamo.txt").stat()
    assert record(folder, BASE, cell("base\n")).written == ()
    assert (folder / "a/dynamo.txt").stat().st_ino == before.st_ino


def test_an_update_cut_short_at_any_step_harms_no_other_environment(tmp_path, monkeypatch):
    for allowed in itertools.count():
        folder, steps = tmp_path / str(allowed), itertools.count()
        write_recorded(folder, LISTED)
        record(folder, BASE, cell("base\n"))
        record(folder, NEW, cell("new\n"))
        write(folder / "a/dynamo.cpu-2.11.txt", "old\n")

        def interrupted(real, steps=steps, allowed=allowed):
            def step(*args, **kwargs):
                if next(steps) == allowed:
                    raise KeyboardInterrupt
                return real(*args, **kwargs)

            return step

        try:
            with monkeypatch.context() as patch:
                for name in ("replace", "unlink"):
                    patch.setattr(Path, name, interrupted(getattr(Path, name)))
                record(folder, BASE, cell("new\n"))
            break
        except KeyboardInterrupt:
            assert [resolved(folder, e) for e in (OLD, NEW, GPU)] == ["old\n", "new\n", "base\n"]
        record(folder, BASE, cell("new\n"))
        assert names(folder) == ["dynamo.diff", "dynamo.txt"]
    assert allowed > 6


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
    assert ([written for written, _ in update.written], update.refused) == ([stale], (faulty,))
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
    live += ["a/symbolic.txt", "a/backend-eager.txt"]  # which options can add to the case
    live += ["computed/symbolic.txt", "unpacked/symbolic.txt", "typo/dynamo.txt", "notes.txt"]
    live += ["a/dynamo.cpu-2.12.txt"]  # of a release that is recorded in part
    dead = ["gone/b/eager.txt", "few/dynamo.txt", "a/probe.txt"]
    dead += ["probe/eager.diff", "a/.dynamo.txt.77.tmp"]
    for name in live + dead:
        write(folder / name, "# format 2")
    orphans = find_orphans(Suite(cases), folder)
    assert set(orphans) == {folder / name for name in dead}
    assert all(path.exists() for path in orphans)
    prune(orphans, folder)
    assert [name for name in live + dead if (folder / name).exists()] == live
    assert not (folder / "gone").exists()


def test_a_release_that_is_recorded_in_part_goes_only_when_it_is_retired(folder):
    write(folder.parent / "cases/a.py", "case = Case(model=m, inputs=i)")
    for each in (OLD, on("2.12.0")):
        record(folder, each, cell("old\n"), filtered=True)
    assert find_orphans(Suite(folder.parent / "cases"), folder) == {}
    change_releases(folder, retire=["2.12"])
    assert not (folder / "defects.cpu-2.12.toml").exists()
    assert (folder / "a/dynamo.diff").read_text().startswith("for cpu-2.11\n")
    assert resolved(folder, OLD) == "old\n"


def test_an_empty_suite_does_not_orphan_every_snapshot(folder):
    (folder.parent / "cases").mkdir()
    with pytest.raises(InputError, match="no case files"):
        find_orphans(Suite(folder.parent / "cases"), folder)
