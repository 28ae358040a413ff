"""The command line and plain pytest, as their users meet them."""

import json
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import psutil
import pytest
import torch
from running import case_text, eventually, forked, probe_text, read_cells, statuses
from support import REPOSITORY, conformance, write

DEFECTS = """
    inherit = false
    [[defect]]
    slug = "tanh-is-lost"
    summary = "There is no tanh."
    torch = ">=2.9"
    case = "area/known"
    pipeline = "dynamo"
    match = [{check = "expect", op = "tanh"}]
"""
CASES = {
    "passes": '"""Takes a sine."""\n'
    + case_text(fields='pipelines=["eager", "dynamo"], tags=["trig"]'),
    "fails": case_text(fields='pipelines=["dynamo"], expect=[Node("sin", annotation={"pp": 1})]'),
    "known": case_text(fields='pipelines=["dynamo"], expect=[Node("tanh")]'),
    "lacks": "from torch import no_such_feature\n"
    + case_text(fields='pipelines=["dynamo"], requires=["torch.no_such_feature"]'),
    "breaks": probe_text(r"raise ValueError('<größe> \x1b[2J')"),
}
STATUSES = {
    ("area/breaks", "probe"): "error",
    ("area/fails", "dynamo"): "failed",
    ("area/known", "dynamo"): "known",
    ("area/lacks", "dynamo"): "unsupported",
    ("area/passes", "eager"): "passed",
    ("area/passes", "dynamo"): "passed",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write(folder / "cases/known_defects.toml", DEFECTS)
    for name, text in CASES.items():
        write(folder / f"cases/area/{name}.py", text)
    # Neither a helper nor the project's own pytest settings have any part in a run.
    for name in ("cases/area/_helper.py", "cases/conftest.py"):
        write(folder / name, "" if "conftest" in name else "raise SystemExit('imported')\n")
    write(folder / "pytest.ini", "[pytest]\naddopts = --no-such-option\n")
    return folder


@pytest.fixture(scope="module")
def ran(project):
    return forked("run", "-n", 0, "--json", "out/run.json", "--junit", "out/run.xml", cwd=project)


def test_the_json_report_has_each_verdict_and_finding(project, ran):
    assert ran.status == 1
    assert statuses(project / "out/run.json") == STATUSES
    report = json.loads((project / "out/run.json").read_text(encoding="utf-8"))
    assert (report["format"], report["environment"]["device"]) == (1, "cpu")
    (finding,) = read_cells(project / "out/run.json")["area/fails", "dynamo"]["findings"]
    promised = {
        "check": "expect",
        "kind": "missing",
        "stage": "captured",
        "op": "Tensor.sin",
        "source": "return x.sin()",
        "expected": {"pp": 1},
        "actual": {},
        "known": None,
    }
    assert {key: finding[key] for key in promised} == promised


def test_junit_has_the_outcomes_that_pytest_would_give(project, ran):
    cases = ElementTree.parse(project / "out/run.xml").iter("testcase")
    outcomes = [[child.tag for child in case] for case in cases]
    assert outcomes == [["error"], ["failure"], ["skipped"], ["skipped"], [], []]


def test_a_failure_says_all_that_is_needed_to_act_on_it(ran):
    failure = ran.text.partition("New findings: 1, from 1 cause\n\n")[2].partition("\n\n")[0]
    for fact in ("captured", "Tensor.sin", "return x.sin()", "(cases/area/fails.py:4)"):
        assert fact in failure
    assert re.search(r"expected: +\{'pp': 1\}\n +actual: +\{\}", failure)
    assert "cells:    area/fails [dynamo]" in failure
    assert "area/passes" not in ran.text
    assert "<größe> \\x1b[2J" in ran.text


@pytest.mark.parametrize("door", ["command", "pytest"])
def test_a_green_run_is_quiet_and_v_gives_the_tables(project, door):
    def run(*args):
        args = ("-k", "not fails and not breaks", *args)
        if door == "pytest":
            return plain_pytest(project, "cases", *args)
        return forked("run", "-n", 0, *args, cwd=project)

    quiet, verbose = run(), run("-v")
    assert (quiet.status, verbose.status) == (0, 0)
    assert len(quiet.text.partition("[100%]\n")[2].splitlines()) <= 10, quiet.text
    for part in ("tanh-is-lost", "Unsupported: area/lacks", "2 passed, 1 known, 1 unsupported"):
        assert part in quiet.text
    assert "Cases by pipelines" not in quiet.text
    assert re.search(r"^area/passes +passed +passed", verbose.text, re.MULTILINE)
    assert "There is no tanh." in verbose.text


@pytest.mark.parametrize(
    "args", [[], ["my cases/a b.py", "--root", ".", "--timeout", 99, "--no-snapshots"]], ids=str
)
def test_the_rerun_command_runs_that_cell_alone(tmp_path, args):
    text = CASES["fails"].replace('["dynamo"]', '["eager", "dynamo"]')
    write(tmp_path / "cases/a.py", text)
    write(tmp_path / "my cases/a b.py", text)
    first = forked("run", "-n", 0, "--json", "first.json", *args, cwd=tmp_path)
    program, *words = shlex.split(re.search(r"rerun: (.*)", first.text)[1])
    again = forked(*words, "-n", 0, "--json", "again.json", cwd=tmp_path)
    assert (program, again.status) == ("conformance", 1)
    ((name, cell),) = read_cells(tmp_path / "again.json").items()
    original = read_cells(tmp_path / "first.json")[name]
    assert (cell["findings"], cell["rerun"]) == (original["findings"], original["rerun"])


def test_the_rerun_command_of_an_audit_keeps_only(tmp_path):
    write(tmp_path / "m.py", "import torch\ndef make(): return lambda x: x.sin(), (torch.ones(2),)")
    options = (
        "--pipeline=eager",
        "--pipeline=dynamo",
        "--only=stack_trace,source_fn",
        "--json=r.json",
    )
    assert forked("audit", "m.py:make", *options, cwd=tmp_path).status == 0
    rerun = read_cells(tmp_path / "r.json")["m.py:make", "dynamo"]["rerun"]
    assert rerun == "conformance audit m.py:make --pipeline dynamo --only stack_trace,source_fn"


def test_k_selects_by_tag_and_pipeline(project, tmp_path):
    args = ("-k", "trig and not dynamo", "--json", tmp_path / "run.json")
    assert forked("run", "-n", 0, *args, cwd=project).status == 0
    assert list(statuses(tmp_path / "run.json")) == [("area/passes", "eager")]


def test_x_stops_at_the_first_bad_cell(project, tmp_path):
    ran = forked("run", "-n", 0, "-x", "--json", tmp_path / "run.json", cwd=project)
    assert ran.status == 1
    assert "partial" in ran.text
    assert list(statuses(tmp_path / "run.json")) == [("area/breaks", "probe")]


def test_a_report_that_cannot_be_written_costs_no_other(project, tmp_path):
    blocked = write(tmp_path / "file", "") / "run.json"
    args = ("-k", "eager", "--json", blocked, "--junit", tmp_path / "run.xml")
    ran = forked("run", "-n", 0, *args, cwd=project)
    assert ran.status == 2
    assert f"cannot write {blocked}" in ran.text
    assert "1 passed" in ran.text
    assert (tmp_path / "run.xml").exists()


def test_links_are_followed_and_kept(tmp_path):
    target = write(tmp_path / "elsewhere/real.py", probe_text("return 1", expected=1))
    (tmp_path / "cases").mkdir()
    (tmp_path / "cases/linked.py").symlink_to(target)
    (tmp_path / "latest.json").symlink_to("first.json")
    assert forked("run", "-n", 0, "--json", "latest.json", cwd=tmp_path).status == 0
    assert statuses(tmp_path / "first.json") == {("linked", "probe"): "passed"}


def test_list_gives_ids_pipelines_and_summaries(project):
    ran = forked("list", cwd=project)
    assert ran.status == 0
    assert "area/passes  [eager, dynamo]\n    Takes a sine.\n" in ran.text
    assert "area/lacks  [dynamo]" in ran.text
    assert "_helper" not in ran.text


def test_show_gives_the_source_the_stages_and_the_findings(project):
    ran = forked("show", "area/fails", cwd=project)
    assert ran.status == 1
    for part in ("def model(x):", "== captured", "1. expect"):
        assert part in ran.text
    misspelt = forked("show", "area/fials", cwd=project)
    assert misspelt.status == 2
    assert "did you mean 'area/fails'?" in misspelt.text


def plain_pytest(project, *args, **environment):
    ini = write(project / "plain.ini", "[pytest]\nconformance_cases = cases\n")
    args = ("-c", ini, "-p", "conformance.plugin", "-p", "no:cacheprovider", *args)
    return forked(*args, cwd=project, main=pytest.main, **environment)


def test_plain_pytest_gives_each_verdict_its_outcome(project):
    ran = plain_pytest(project, "cases")
    assert ran.status == 1
    assert "2 failed, 2 passed, 1 skipped, 1 xfailed" in ran.text
    assert "rerun: conformance run cases/area/fails.py --pipeline dynamo" in ran.text


def test_plain_pytest_runs_one_shipped_cell_by_its_id():
    cell = "cases/mutations/direct.py::mutations/direct[eager]"
    args = (cell, "-n", 0, "--no-snapshots", "-p", "no:cacheprovider")
    ran = forked(*args, cwd=REPOSITORY, main=pytest.main)
    assert ran.status == 0, ran.text
    assert "1 passed" in ran.text


def test_cuda_never_falls_back_to_the_cpu(project, tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    ran = forked("run", "--device", "cuda", "--json", tmp_path / "run.json", cwd=project, **hidden)
    why = "this torch sees no CUDA GPU: CUDA_VISIBLE_DEVICES hides every device"
    assert (ran.status, ran.text) == (2, f"error: --device cuda: {why}\n")
    assert not (tmp_path / "run.json").exists()
    ran = plain_pytest(project, "cases", "--device", "cuda", **hidden)
    assert ran.status == pytest.ExitCode.USAGE_ERROR
    assert "sees no CUDA GPU" in ran.text


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="needs a CPU build of torch")
def test_a_build_without_cuda_is_named_as_the_fault(project):
    ran = forked("run", "--device", "cuda", cwd=project, CUDA_VISIBLE_DEVICES="0")
    assert ran.status == 2
    assert f"the build of torch is at fault: torch {torch.__version__} was built" in ran.text


def test_shards_are_stable_balanced_and_cover_each_cell_once(tmp_path):
    paths = [write(tmp_path / f"cases/{name}.py", case_text(fields="")) for name in "abcd"]

    def shard(index, *args):
        ran = plain_pytest(tmp_path, "--collect-only", "-q", f"--shard={index}/3", *args)
        return set(re.findall(r"::(\w+)\[(\w+)\]", ran.text))

    shards = [shard(index, "cases") for index in (1, 2, 3)]
    assert [len(shard) for shard in shards] == [8, 8, 8]
    assert len(set().union(*shards)) == 24
    slow = [sum(pipeline == "inductor" for _, pipeline in shard) for shard in shards]
    assert sorted(slow) == [1, 1, 2]
    assert shard(2, "--shuffle=5", *reversed(paths)) == shards[1]


@pytest.fixture
def socket_workers(tmp_path):
    def port(server):
        listening = psutil.Process(server.pid).net_connections()
        return next((socket.laddr.port for socket in listening if socket.status == "LISTEN"), None)

    command = [sys.executable, "-m", "execnet.script.socketserver", "127.0.0.1:0"]
    folders = [write(tmp_path / name / "empty", "").parent for name in ("one", "two")]
    servers = [subprocess.Popen(command, cwd=folder) for folder in folders]
    try:
        yield [f"socket=127.0.0.1:{eventually(lambda s=s: port(s), 60)}" for s in servers]
    finally:
        for server in servers:
            server.kill()
            server.wait()


def test_socket_workers_give_the_same_verdicts(project, ran, socket_workers, tmp_path):
    workers = [f"--tx={spec}" for spec in socket_workers]
    remote = forked("run", *workers, "--json", tmp_path / "run.json", cwd=project)
    assert remote.status == 1, remote.text

    def results(report):
        cells = read_cells(report).items()
        return {name: (c["status"], c["findings"], c["snapshot"]) for name, c in cells}

    assert results(tmp_path / "run.json") == results(project / "out/run.json")


@pytest.mark.parametrize(
    "args",
    [
        ["--help"],
        ["run", "--help"],
        ["diff", "out/run.json", "out/run.json"],
        ["report", "out/run.json", "--html", "out/run.html", "--markdown", "out/run.md"],
    ],
    ids=lambda args: args[0],
)
def test_commands_that_run_no_case_never_import_torch(project, ran, args):
    done = conformance(*args, cwd=project, PYTHONPROFILEIMPORTTIME="1", PYTHONIOENCODING="ascii")
    imported = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    assert done.stdout
    assert "Traceback" not in done.stderr
    assert "click" in imported
    assert "torch" not in imported
