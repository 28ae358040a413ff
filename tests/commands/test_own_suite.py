"""A team's own suite, from its first run through an upgrade of torch."""

import codecs
import shutil
import tomllib
from functools import partial

import pytest
import torch
from running import case_text, contents, forked, read_cells
from support import write

from conformance import cli
from conformance.baselines.snapshots.environments import read_recorded

NEXT = "2.99.0"
FORGETFUL = """
    import torch
    from conformance import Case, Node

    def forget(module):
        for node in module.graph.nodes:
            node.meta["seen"] = True
            if {when}:
                node.meta.pop({key!r}, None)

    def model(x):
        return x.{op}()

    inputs, passes = lambda: (torch.ones(3),), {{"captured": [forget]}}
    case = Case(lambda: model, inputs, pipelines=["dynamo"], passes=passes, expect={expect})
"""


def forgetful(key="stack_trace", op="sin", when="True", expect="[]"):
    return FORGETFUL.format(key=key, op=op, when=when, expect=expect)


def _on_release(release, arguments):
    torch.__version__ = release or torch.__version__
    return cli.main(arguments)


def run(folder, *arguments, release=None):
    return forked("run", "-n0", *arguments, cwd=folder, main=partial(_on_release, release))


def entries(folder):
    return tomllib.loads((folder / "cases/known_defects.toml").read_text("utf-8-sig"))["defect"]


def test_the_first_update_records_beside_the_cases(tmp_path):
    project = tmp_path / "my project"
    write(project / "tests/cases/area/a.py", case_text())
    assert run(project, "tests/cases/area", "--snapshot-update").status == 0
    assert "x.sin()" in (project / "tests/snapshots/area/a/dynamo.txt").read_text()
    write(project / "tests/cases/area/a.py", case_text("return x.cos()"))
    assert "snapshot changed" in run(project / "tests").text


@pytest.mark.parametrize("option", ["--snapshot-update", "--accept"])
def test_the_shipped_suite_is_not_written_to_by_default(tmp_path, option):
    ran = run(tmp_path, option)
    assert ran.status == 2 and "no folder cases/ here" in ran.text


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accepted")
    write(folder / "cases/area/a.py", forgetful())
    for name in ("b", "c"):
        write(folder / f"cases/{name}.py", forgetful(when="False", expect='[Node("tanh")]'))
    ran = run(folder, "--accept", "--snapshot-update")
    assert ran.status == 0 and "added 3 entries to cases/known_defects.toml" in ran.text, ran.text
    return folder


@pytest.fixture
def project(accepted, tmp_path):
    return shutil.copytree(accepted, tmp_path / "moved project")


def test_what_was_accepted_passes_and_is_pinned_by_its_case(project):
    assert [each["case"] for each in entries(project)] == ["area/a", "b", "c"]
    before = contents(project)
    assert run(project, "--accept").status == 0
    assert contents(project) == before
    write(project / "cases/area/a.py", forgetful(when="False"))
    ran = run(project, "--no-snapshots", "cases/area")
    assert ran.status == 1 and f"{entries(project)[0]['slug']} is out of date" in ran.text


def test_accepting_excuses_no_other_field_op_or_case(project):
    write(project / "cases/area/a.py", forgetful(op="cos"))
    write(project / "cases/area/e.py", forgetful(key="source_fn_stack"))
    write(project / "cases/d.py", forgetful(when="False", expect='[Node("tanh")]'))
    run(project, "--no-snapshots", "--json", "run.json")
    cells = read_cells(project / "run.json")
    failed = {case for (case, _), cell in cells.items() if cell["status"] == "failed"}
    assert failed == {"area/a", "area/e", "d"}


def test_neither_an_error_nor_a_changed_snapshot_is_accepted(project):
    before = (project / "cases/known_defects.toml").read_bytes()
    write(project / "cases/b.py", forgetful(op="exp", when="False", expect='[Node("tanh")]'))
    write(project / "cases/d.py", case_text("raise ValueError"))
    ran = run(project, "--accept")
    assert ran.status == 1 and "1 failed, 1 error" in ran.text
    assert (project / "cases/known_defects.toml").read_bytes() == before


def test_a_finding_on_a_new_release_is_accepted_and_the_old_release_retired(project):
    for path in project.rglob("*.toml"):  # as an editor on Windows leaves them
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    old_entries, old = entries(project), read_recorded(project / "snapshots").default
    is_new = f"torch.__version__ == {NEXT!r}"
    write(project / "cases/d.py", forgetful(key="source_fn_stack", when=is_new))
    assert run(project, "--snapshot-update").status == 0

    assert "1 refused" in run(project, "--snapshot-update", release=NEXT).text
    assert run(project, "--snapshot-update", "--accept", release=NEXT).status == 0
    *kept, added = entries(project)
    assert (kept, added["torch"]) == (old_entries, ">=2.99")
    assert run(project).status == 0

    ran = forked("releases", "--default", NEXT, "--retire", old, cwd=project)
    said = f"retired {old}, and deleted its snapshots\ncpu {NEXT} (default)\n"
    assert (ran.status, ran.text) == (0, said)
    assert "rejected by source_fn" in (project / "snapshots/d/dynamo.txt").read_text()
    assert not list(project.rglob("*.diff"))
    assert run(project, release=NEXT).status == forked("prune", "--check", cwd=project).status == 0
