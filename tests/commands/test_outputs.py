"""No output option replaces a file that is not of its kind."""

import shutil
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner
from running import contents
from support import REPOSITORY, write

from conformance.cli import main
from conformance.commands import _shared as shared
from conformance.report import file_kinds
from tools.sweeps import models

VIEWS = ("--json", "--html", "--markdown", "--junit")
OPTIONS = [
    *((main, f"run {flag} a.py b.py") for flag in VIEWS),
    *((main, f"audit b.py:make {flag} a.py") for flag in VIEWS),
    *((main, f"report report.json {flag} a.py") for flag in VIEWS),
    *((main, f"diff report.json report.json {flag} a.py") for flag in ("--json", "--markdown")),
    *((main, f"compare 2.11.0 2.13.0 {flag} a.py") for flag in ("--json", "--markdown")),
    (main, "reproduce b.py --pipeline dynamo -o a.py"),
    (main, "reproduce b.py --pipeline dynamo --test a.py"),
    (main, "run b.py --html link"),
    (main, "run b.py --html report.json"),
    (main, "run b.py --json diff.json"),
    (main, "diff report.json report.json --json report-2.11.json"),
    (main, "update --report report.json --markdown a.py"),
    (models.main, "gpt2 --reports ."),
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for path in (REPOSITORY / "tests/released/format_1").glob("*.json"):
        shutil.copy(path, tmp_path)
    for name in ("a.py", "b.py", "gpt2.json"):
        write(tmp_path / name, "raise SystemExit('it ran')")
    (tmp_path / "link").symlink_to("a.py")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(("command", "arguments"), OPTIONS, ids=[each for _, each in OPTIONS])
def test_another_kind_of_file_is_refused_and_nothing_is_written(folder, command, arguments):
    before = contents(folder)
    result = CliRunner().invoke(command, arguments.split())
    assert (result.exit_code, contents(folder)) == (2, before)
    assert "exists and is not" in result.stderr


def test_every_option_that_writes_a_file_is_guarded():
    commands = [main.get_command(None, name) for name in main.list_commands(None)]
    options = [each for c in commands for each in c.params]
    writing = [
        each
        for each in options
        if isinstance(each.type, click.Path) and getattr(each, "help", None)
        if each.help.startswith("Write")
    ]
    assert len(writing) >= 18
    assert all(isinstance(each.type, shared.Output) for each in writing)


def test_two_options_cannot_name_one_file(folder):
    arguments = ["report", "report.json", "--json", "out", "--html", f"../{folder.name}/out"]
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, (folder / "out").exists()) == (2, False)
    assert "--json names" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "report report.json --json report-2.11.json --html empty --markdown m --junit j",
        "diff report.json report.json --json diff.json --markdown empty",
        "report report.json --json /dev/null --html /dev/null",
    ],
)
def test_an_empty_file_and_one_of_its_own_kind_are_replaced(folder, arguments):
    (folder / "empty").touch()
    for _ in range(2):
        assert CliRunner().invoke(main, arguments.split()).exit_code == 0


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        (file_kinds.JSON, '\ufeff{\r\n "format": 1,\r\n "environment": {'),
        (
            file_kinds.HTML,
            '<!doctype html>\n<html lang="en">\n<head>\n<title>fx-conformance: 1 passed',
        ),
        (file_kinds.MARKDOWN, "### fx-conformance: 1 passed on torch 2.13.0+cpu, cpu"),
        (file_kinds.DIFF_MARKDOWN, "## From torch 2.11.0+cpu (cpu) to torch 2.13.0+cpu (cpu)"),
        (file_kinds.UPDATE, "## From torch 2.11.0+cpu (cpu) to torch 2.13.0+cpu (cpu)"),
        (file_kinds.UPDATE, "## Snapshots of torch 2.13.0+cpu (cpu)"),
        (file_kinds.SCRIPT, "# Fails on torch 2.13.0+cpu, cpu: stack_trace missing at joint"),
    ],
)
def test_what_the_first_release_wrote_is_recognised(tmp_path, kind, start):
    path = write(tmp_path / "old", start)
    assert shared.Output(kind).convert(path, None, None) == path


def test_standard_output_is_added_to_where_the_shell_sends_it_to_a_file(folder):
    notes = write(folder / "notes.md", "my notes\n")
    command = ["-m", "conformance", "report", "report.json", "--markdown", "/dev/stdout"]
    with notes.open("ab") as output:
        subprocess.run([sys.executable, *command], stdout=output, check=True)
    assert notes.read_text("utf-8").startswith("my notes\n")
    assert "### fx-conformance: " in notes.read_text("utf-8")
