"""`show` prints what is recorded, and `prune` deletes what no cell reads. Neither runs a case."""

import pytest
from click.testing import CliRunner
from running import contents
from support import write

from conformance.baselines.snapshots.environments import RecordedReleases, write_recorded
from conformance.cli import main


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write(tmp_path / "cases/area/a.py", "raise SystemExit\ncase = Case(model=m, inputs=i)")
    write_recorded(
        tmp_path / "snapshots", RecordedReleases("2.13.0", {"cpu": ("2.11.0", "2.13.0")})
    )
    write(tmp_path / "snapshots/area/a/dynamo.txt", "one\n    ↪ row\ntwo\n")
    write(tmp_path / "snapshots/area/a/dynamo.diff", "for cpu-2.11\n@@ row 2\n-two\n+three\n")
    write(tmp_path / "snapshots/gone/eager.txt", "== run ==\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def invoke(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("release", "source", "row"),
    [("2.11", "2.11", "three"), ("2.12.1", "2.11", "three"), ("2.13.0", "2.13", "two")],
)
def test_show_prints_the_resolved_text(release, source, row):
    shown = invoke("show", "area/a", "--release", release).output
    assert shown == f"area/a [dynamo], as recorded for cpu-{source}\none row\n{row}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--release", "newest"], "--release takes a version"),
        (["--recorded", "--pipeline", "eager"], "no snapshot of area/a [eager]"),
        (["--snapshots", "nowhere"], "no snapshots are recorded in nowhere"),
    ],
)
def test_show_says_why_it_has_nothing_to_print(arguments, cause):
    result = invoke("show", "area/a", *arguments)
    assert result.exit_code == 2 and cause in result.output


def test_prune_takes_the_whole_suite_around_its_path(project):
    write(project / "cases/other/b.py", "")
    kept = set(contents(project)) - {"snapshots/gone/eager.txt"}
    assert "there is no case gone" in invoke("prune", "cases/other").output
    assert set(contents(project)) == kept


def test_a_release_that_is_recorded_in_part_is_listed_and_never_pruned(project):
    difference = project / "snapshots/area/a/dynamo.diff"
    write(difference, "for cpu-2.14\n@@ row 2\n-two\n+three\n")
    assert "1 orphans deleted" in invoke("prune").output
    assert (invoke("prune", "--check").exit_code, difference.exists()) == (0, True)
    assert invoke("releases").output.endswith("(default)\ncpu 2.14 (recorded in part)\n")
    assert invoke("releases", "--default", "2.14").exit_code == 2
    assert "cpu 2.14" not in invoke("releases", "--retire", "2.14").output
    assert not difference.exists()


@pytest.mark.parametrize("arguments", ["list", "list cases/B.PY", "prune", "run"])
def test_a_case_with_its_suffix_in_capitals_is_refused(project, arguments):
    write(project / "cases/B.PY", "")
    result = invoke(*arguments.split())
    assert (
        result.exit_code == 2 and "B.PY: a case is a .py file; rename it to B.py" in result.output
    )


def test_prune_leaves_the_snapshots_of_another_suite(project):
    write(project / "elsewhere/b.py", "")
    before = contents(project)
    result = invoke("prune", "elsewhere", "--snapshots", "snapshots")
    assert result.exit_code == 2 and "nothing was deleted" in result.output
    assert contents(project) == before


def test_prune_never_takes_the_shipped_suite(project, monkeypatch):
    monkeypatch.chdir(project / "snapshots")
    result = invoke("prune")
    assert result.exit_code == 2 and "cases: no such file or folder" in result.output


def test_list_says_first_that_it_takes_the_shipped_suite(project, monkeypatch):
    monkeypatch.setattr("conformance.commands._cases.shipped_cases", lambda: project / "snapshots")
    monkeypatch.chdir(project / "snapshots")
    assert "shipped suite" in invoke("list").output.splitlines()[0]
