"""`conformance --help` leads to every command."""

import re

from click.testing import CliRunner
from support import REPOSITORY

from conformance.cli import main


def test_each_command_is_listed_once_under_a_job():
    shown = CliRunner().invoke(main, ["--help"]).output
    listed = re.findall(r"^  ([a-z]+)  +[A-Z]", shown, re.MULTILINE)
    files = (REPOSITORY / "conformance/commands").glob("[!_]*.py")
    assert sorted(listed) == sorted(file.stem for file in files)
    assert re.search(r"^Check your own code:\n  audit ", shown, re.MULTILINE)
