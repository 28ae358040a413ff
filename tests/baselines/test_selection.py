"""Which suite and snapshots a path leads to, through links too, and what a run says of them."""

import pytest
from running import contents, forked, probe_text
from support import write

from conformance.baselines.selection import resolve
from conformance.baselines.snapshots.environments import RecordedReleases, write_recorded
from conformance.data.errors import InputError
from conformance.data.options import RunOptions

PROBE = probe_text("return 1", expected=1)


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my project"
    write(folder / "cases/area/a.py", PROBE)
    write(folder / "snapshots/area/a/probe.txt", "1\n")
    write_recorded(folder / "snapshots", RecordedReleases("2.13.0", {"cpu": ("2.13.0",)}))
    monkeypatch.chdir(folder)
    return folder


def move_behind_link(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(path.rename(target))


def selected(*paths, **options):
    run = resolve(RunOptions(paths, **options))
    return [case.id for case in run.cases], [each.snapshots.resolve() for each in run.records]


@pytest.mark.parametrize("given", ["cases", "cases/area", "cases/area/a.py"])
@pytest.mark.parametrize("link", ["cases", "cases/area", "cases/area/a.py", "snapshots"])
def test_a_link_anywhere_keeps_the_id_and_the_snapshots(project, tmp_path, link, given):
    move_behind_link(project / link, tmp_path / "store" / f"other{(project / link).suffix}")
    expected = ["area/a"], [(project / "snapshots").resolve()]
    assert selected(project / given) == expected
    assert selected(project / given, root=project / "cases") == expected


@pytest.mark.parametrize(
    ("name", "target"), [("cases", "cases"), ("mine", "cases/area"), ("b.py", "cases/area/a.py")]
)
def test_a_link_into_a_suite_finds_its_snapshots(project, tmp_path, name, target):
    (tmp_path / name).symlink_to(project / target)
    assert selected(tmp_path / name, project / "cases") == (["area/a"], [project / "snapshots"])


def test_the_way_by_which_the_shell_came_counts(project, tmp_path, monkeypatch):
    move_behind_link(project / "cases", tmp_path / "store")
    monkeypatch.chdir(project / "cases/area")
    monkeypatch.setenv("PWD", str(project / "cases/area"))
    assert selected(type(project)("a.py")) == (["area/a"], [project / "snapshots"])


@pytest.mark.parametrize(
    ("link", "target", "cause"),
    [("cases/lost", "nowhere", "No such file"), ("cases/area/up", "..", "a folder that holds it")],
)
def test_a_link_that_leads_to_no_cases_is_refused(project, link, target, cause):
    (project / link).symlink_to(target)
    with pytest.raises(InputError, match=cause):
        selected(project / "cases")


@pytest.mark.parametrize("name", ["snapshots", "snapshots/environments.toml"])
def test_a_link_to_no_snapshots_is_refused(project, tmp_path, name):
    (project / name).rename(tmp_path / "away")
    (project / name).symlink_to("nowhere")
    with pytest.raises(InputError, match="link to nothing"):
        selected(project / "cases")


@pytest.mark.parametrize("args", [[], ["--snapshot-update"], ["--snapshots", "snapshots"]], ids=str)
def test_snapshots_without_their_list_are_an_error(project, args):
    (project / "snapshots/environments.toml").unlink()
    before = contents(project)
    ran = forked("run", "-n0", *args, cwd=project)
    assert ran.status == 2 and "no environments.toml" in ran.text
    assert contents(project) == before


def test_another_tools_snapshots_are_no_error(tmp_path):
    write(tmp_path / "cases/a.py", PROBE)
    write(tmp_path / "snapshots/pages/login.txt", "")
    ran = forked("run", "-n0", cwd=tmp_path)
    assert ran.status == 0
    assert "snapshots not compared: none are recorded for cases" in ran.text


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ([], "compared with the snapshots in snapshots, as recorded for cpu-2.13"),
        (["--no-snapshots"], "snapshots not compared: --no-snapshots"),
        (["--snapshots", "new"], "compared with the snapshots in new, where none are recorded yet"),
    ],
)
def test_a_run_says_what_it_compared(project, args, said):
    assert said in forked("run", "-n0", *args, cwd=project).text


def test_a_linked_case_is_compared_and_finds_its_helpers(project, tmp_path):
    write(project / "cases/area/a.py", "import _beside_target\n" + PROBE)
    move_behind_link(project / "cases/area/a.py", tmp_path / "store/real.py")
    write(tmp_path / "store/_beside_target.py", "")
    write(project / "snapshots/area/a/probe.txt", "2\n")
    assert "snapshot changed" in forked("run", "-n0", "cases/area/a.py", cwd=project).text


def test_a_folder_that_cannot_be_written_is_refused_before_the_run(project):
    write(project / "file", "")
    ran = forked("run", "-n0", "--snapshots", "file/new", "--snapshot-update", cwd=project)
    assert ran.status == 2 and ran.text.startswith("error: cannot write snapshots to")


@pytest.mark.parametrize(
    "args",
    [
        ["run", "--pipeline", "misspelt"],
        ["compare", "2.11.0", "2.13.0", "--pipeline", "misspelt"],
        ["show", "misspelt"],
        ["reproduce", "misspelt", "--pipeline", "dynamo"],
    ],
    ids=lambda args: args[0],
)
def test_the_first_line_says_when_the_shipped_suite_is_taken(tmp_path, project, args):
    assert "shipped suite" in forked(*args, cwd=tmp_path).text.splitlines()[0]
    assert "shipped suite" not in forked(*args, cwd=project).text
