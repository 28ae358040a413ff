"""The command line on a system such as Windows, which has no fork, `fcntl` or `resource`."""

import json
import os
import subprocess
import sys

import pytest
from support import REPOSITORY

REPORT = REPOSITORY / "tests/released/format_1/report.json"
CASE = "cases/mutations/direct.py"

WITHOUT_POSIX = """
import json, os, signal, sys

import psutil, pytest, subprocess  # these choose their code by the platform, which stays Linux
from click.testing import CliRunner

sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios", "torch"]))
for name in ("fork", "register_at_fork", "killpg", "setsid", "setpgid", "sched_getaffinity"):
    delattr(os, name)
for name in ("SIGKILL", "SIGUSR1", "SIGHUP", "SIGALRM"):
    delattr(signal, name)

from conformance.cli import main

results = [CliRunner().invoke(main, args, catch_exceptions=False) for args in json.load(sys.stdin)]
json.dump([(ran.exit_code, ran.output) for ran in results], sys.stdout)
"""


@pytest.fixture
def run(tmp_path):
    def run(*commands):
        done = subprocess.run(
            [sys.executable, "-c", WITHOUT_POSIX],
            input=json.dumps([list(map(str, words)) for words in commands]),
            cwd=REPOSITORY,
            env=os.environ | {"CONFORMANCE_ENVS": str(tmp_path)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_the_commands_that_need_no_torch_work(run, tmp_path):
    (tmp_path / "fxc-bytecode").mkdir()
    says = {
        ("--help",): "reproduce",
        ("run", "--help"): "--pipeline",
        ("diff", REPORT, REPORT): "0 regressions",
        ("report", REPORT, "--html", tmp_path / "run.html"): "passed",
        ("show", CASE, "--recorded", "--release", "2.11"): "x.mul_(2)",
        ("prune", "--check", REPORT.with_name("cases")): "",
        ("clean",): "removed",
    }
    for (command, text), (status, output) in zip(says.items(), run(*says), strict=True):
        assert (status, text in output) == (0, True), (command, output)
    assert [file.name for file in tmp_path.iterdir()] == ["run.html"]


def test_the_others_say_what_they_need(run, tmp_path):
    commands = [
        ("run", CASE),
        ("list", CASE),
        ("show", CASE),
        ("audit", "examples/mlp.py:example"),
        ("reproduce", CASE, "--pipeline", "dynamo"),
        ("compare", "2.11.0", "2.13.0", CASE),
    ]
    for command, (status, output) in zip(commands, run(*commands), strict=True):
        assert (status, "WSL on Windows" in output) == (2, True), (command, output)
    assert not list(tmp_path.iterdir())
