"""No command loses a file of the user's, or the check that a snapshot gives."""

import sys
from importlib.metadata import version

import pytest
from running import case_text, contents, forked
from support import write

RUN = ("run", "-n0", "--snapshots", "snapshots")


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "cases/a.py", case_text())
    assert forked(*RUN, "--snapshot-update", cwd=tmp_path).status == 0
    return tmp_path


def test_a_snapshot_that_differs_on_a_new_release_fails_unless_drift_is_allowed(project):
    listing = project / "snapshots/environments.toml"
    listing.write_text(listing.read_text().replace(version("torch").split("+")[0], "2.10.0"))
    assert forked(*RUN, cwd=project).status == 0
    write(project / "cases/a.py", case_text("return x.cos()"))
    assert forked(*RUN, cwd=project).status == 1
    assert forked(*RUN, "--allow-drift", "--junit", "run.xml", cwd=project).status == 0
    assert "snapshot changed" in (project / "run.xml").read_text()


def test_drift_is_never_allowed_on_a_recorded_release(project):
    write(project / "cases/a.py", case_text("return x.cos()"))
    assert forked(*RUN, "--allow-drift", cwd=project).status == 1


def test_prune_leaves_what_another_tool_or_suite_wrote(project):
    write(project / "far/away/suite/b.py", case_text())
    write(project / "cases/gone.py", case_text())
    for suite in ("cases", "far/away/suite"):
        assert forked(*RUN, suite, "--snapshot-update", cwd=project).status == 0
    (project / "cases/gone.py").unlink()
    for name in ("a/NOTES.txt", "cli/eager.txt", "cli/dynamo.diff", "cli/.notes.7.tmp"):
        write(project / "snapshots" / name, "another tool's")
    before = contents(project / "snapshots")
    assert forked("prune", cwd=project).status == 0
    assert before.keys() - contents(project / "snapshots").keys() == {"gone/dynamo.txt"}

    (project / "far").rename(project / "moved")
    ran = forked("prune", cwd=project)
    assert ran.status == 2 and "suites.toml" in ran.text
    assert (project / "snapshots/b/dynamo.txt").exists()


def test_a_missing_package_neither_replaces_a_snapshot_nor_ends_its_check(project, monkeypatch):
    fields = 'pipelines=["dynamo"], requires=["extra.thing"]'
    write(project / "cases/b.py", case_text(fields=fields))
    with monkeypatch.context() as installed:
        installed.setitem(sys.modules, "extra", type("Extra", (), {"thing": 1}))
        forked(*RUN, "--snapshot-update", cwd=project)
    before = contents(project / "snapshots")
    assert b"sin" in before["b/dynamo.txt"]
    assert forked(*RUN, "--snapshot-update", cwd=project).status == 0
    assert contents(project / "snapshots") == before

    write(project / "snapshots/a/dynamo.txt", "unsupported: needs torchao\n")
    assert forked(*RUN, cwd=project).status == 1


def test_a_run_without_cells_replaces_no_report(project):
    outputs = ("--json", "run.json", "--html", "run.html")
    forked(*RUN, *outputs, cwd=project)
    before = contents(project)
    assert forked(*RUN, *outputs, "-k", "nosuch", cwd=project).status == 2
    assert contents(project) == before
