"""Programs written against the release keep working, and what it stored keeps opening."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from interface import flags, members
from running import contents, forked, read_cells
from support import REPOSITORY, conformance, write

from conformance.baselines.snapshots.environments import read_recorded
from conformance.baselines.snapshots.formats import rules_added_after
from conformance.data.results import Status

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "interface.json").read_text(encoding="utf-8"))
ENTRY_POINTS = """
[conformance.pipelines]
traced = program:TRACED
absent = program:ABSENT
[conformance.rules]
own = program:RULE
"""
recorded = pytest.mark.skipif(
    not version("torch").startswith(("2.11.", "2.13.")), reason="the files are for 2.11 and 2.13"
)


every_release = pytest.mark.parametrize(
    "project", ["format_1", "format_2", "format_3"], indirect=True
)


@pytest.fixture
def project(tmp_path, request):
    return shutil.copytree(HERE / getattr(request, "param", "format_1"), tmp_path / "project")


@pytest.mark.parametrize("module", RELEASED["names"])
def test_every_name_argument_and_attribute_is_still_there(module):
    for name, was in RELEASED["names"][module].items():
        now = members(getattr(importlib.import_module(module), name))
        if was:
            assert now["positional"][: len(was["positional"])] == was["positional"], name
            assert {*was["keyword"]} <= {*now["keyword"], *now["positional"]}, name
            assert {*now["required"]} <= {*was["required"]}, name
            assert {*was["attributes"]} <= {*now["attributes"]}, name


def test_every_flag_is_still_there():
    now = flags()
    for command, released in RELEASED["flags"].items():
        assert {each for each in released if each[0] == "-"} <= {*now[command]}, command


def test_every_nox_session_is_still_there_or_has_an_upgrade_step():
    command = [sys.executable, "-m", "nox", "--list"]
    shown = subprocess.check_output(command, cwd=REPOSITORY, text=True)
    gone = [name for name in RELEASED["sessions"] if f" {name} " not in shown]
    changelog = (REPOSITORY / "CHANGELOG.md").read_text(encoding="utf-8")
    assert [name for name in gone if f"`nox -s {name}`" not in changelog] == []


def test_a_program_that_uses_every_name_runs(tmp_path):
    write(tmp_path / "own-1.dist-info" / "METADATA", "Name: own\nVersion: 1\n")
    write(tmp_path / "own-1.dist-info" / "entry_points.txt", ENTRY_POINTS)
    ran = subprocess.run(
        [sys.executable, "-B", HERE / "program.py"],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert ran.stdout.endswith("done\n"), ran.stderr


def verdicts(report, number):
    """Whether each cell fails, its drift, and its defects, by the rules of this format."""
    later = rules_added_after(max(number, 2))
    return {
        name: (
            Status(cell["status"]).is_bad,
            {each["known"] for each in cell["findings"] if each["check"] not in later},
            cell["drift"],
        )
        for name, cell in read_cells(report).items()
    }


@recorded
@every_release
def test_old_snapshots_and_defects_pass_untouched_and_after_an_update(project, tmp_path):
    listed = read_recorded(project / "snapshots")
    if version("torch").partition("+")[0] not in listed.releases["cpu"]:
        pytest.skip("this suite was not recorded on this torch")
    before, report = contents(project), tmp_path / "run.json"
    ran = forked("run", "-n0", "--json", report, cwd=project)
    assert ran.status == 0, ran.text
    stored = "report.json" if version("torch").startswith("2.13.") else "report-2.11.json"
    if (project / stored).exists():  # later formats have only the first
        assert verdicts(report, listed.format) == verdicts(project / stored, listed.format)
    assert contents(project) == before

    for update in (["--snapshot-update"], []):
        ran = forked("run", "-n0", "-k", "not inductor", *update, cwd=project)
        assert ran.status == 0, ran.text


@recorded
@every_release
def test_old_snapshots_still_catch_a_change(project):
    case = project / "cases" / "writes.py"
    case.write_text(case.read_text().replace('"pp_stage": 1', '"pp_stage": 2'))
    ran = forked("run", "-n0", "--pipeline", "dynamo", case, cwd=project)
    assert ran.status == 1 and "snapshot changed" in ran.text


@pytest.mark.parametrize("project", ["format_2"], indirect=True)
def test_what_was_accepted_stays_so_but_wrong_numbers_ask_for_a_size(project):
    audit = ["audit", "model.py:example", "--inference", "--known", "accepted.toml"]
    own_pass = ["--pipeline", "export_strict", "--pass", "captured=model.py:forget_modules"]
    assert forked(*audit, *own_pass, cwd=project).status == 0
    backend = ["--backend", "model.py:slightly_off"]
    ran = forked(*audit, *backend, cwd=project)
    assert ran.status == 1 and "accept them again" in ran.text
    assert forked(*audit, *backend, "--accept", cwd=project).status == 0
    assert forked("report", "audit.json", cwd=project).status == 0


@pytest.mark.parametrize("project", ["format_3"], indirect=True)
def test_what_was_accepted_with_a_size_stays_so(project):
    audit = ["audit", "model.py:example", "--inference", "--known", "accepted.toml"]
    own_pass = ["--pipeline", "export_strict", "--pass", "captured=model.py:forget_modules"]
    for arguments in (own_pass, ["--backend", "model.py:slightly_off"]):
        ran = forked(*audit, *arguments, cwd=project)
        assert ran.status == 0 and "1 known" in ran.text, ran.text
    assert forked("report", "audit.json", "--json", "again.json", cwd=project).status == 0
    again, old = (json.loads((project / n).read_bytes()) for n in ("again.json", "audit.json"))
    assert holds(again["cells"][0]["findings"], old["cells"][0]["findings"])


@pytest.mark.parametrize("project", ["format_3"], indirect=True)
@pytest.mark.parametrize(("release", "op"), [("2.13", "torch.tanh"), ("2.14", "torch.sigmoid")])
def test_an_old_difference_gives_each_release_its_text(project, release, op):
    assert op in forked("show", "by_release", "--release", release, cwd=project).text


def holds(new, old):
    """All that `old` says, and perhaps more."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@every_release
def test_an_old_report_opens_whole(project):
    outputs = ["--json", "a.json", "--html", "a.html", "--markdown", "a.md", "--junit", "a.xml"]
    assert conformance("report", "report.json", *outputs, cwd=project).returncode == 0
    again, old = (json.loads((project / name).read_bytes()) for name in ("a.json", "report.json"))
    assert holds(again, old)
    assert all("bare-copy" in (project / name).read_text() for name in outputs[1::2])


def test_old_reports_give_the_old_diff(project):
    arguments = ["report-2.11.json", "report.json", "--json", "d.json", "--markdown", "d.md"]
    conformance("diff", *arguments, cwd=project)
    again, old = (json.loads((project / name).read_bytes()) for name in ("d.json", "diff.json"))
    assert old["fixes"] and holds(again, old)


@pytest.mark.parametrize(
    "arguments",
    [
        "run cases/returns_object.py --pipeline dynamo --backend eager --device cpu -k returns -n 0"
        " -x --timeout 99 --memory 9000 --json a.json --html a.html --markdown a.md --junit a.xml"
        " --no-snapshots --shard 1/1 --shuffle 3 --root cases",
        "run cases/answer.py --snapshots new --snapshot-update --tx popen",
        "audit MODEL --pipeline dynamo --backend eager --device cpu"
        " --timeout 99 --memory 9000 --json a.json --html a.html --markdown a.md --junit a.xml",
        "compare PYTHON PYTHON cases/answer.py --pipeline probe --device cpu -k answer -n 0"
        " --timeout 99 --json d.json --markdown d.md",
        "reproduce writes --pipeline aot_joint --finding 1 -o bug.py --device cpu --timeout 99",
        "show writes --pipeline dynamo --device cpu",
        "list cases",
        "clean 2.11.0",
    ],
    ids=lambda arguments: arguments.split()[0],
)
def test_every_flag_works(project, tmp_path, arguments):
    paths = {"PYTHON": sys.executable, "MODEL": f"{REPOSITORY}/examples/mlp.py:example"}
    words = [paths.get(each, each) for each in arguments.split()]
    ran = forked(*words, cwd=project, CONFORMANCE_ENVS=str(tmp_path / "envs"))
    assert ran.status == 0, ran.text


def test_every_flag_of_the_plugin_works(project):
    arguments = (
        "-p conformance.plugin -p no:cacheprovider --cases cases/answer.py --cases-root cases"
        " --pipeline probe --device cpu --cell-timeout 99 --cell-memory 9000 --shard 1/1"
        " --shuffle 1 --snapshots snapshots"
    )
    ran = forked(*arguments.split(), cwd=project, main=pytest.main)
    assert ran.status == 0 and "1 xfailed" in ran.text, ran.text
