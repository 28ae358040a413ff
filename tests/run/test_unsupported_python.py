"""A Python on which torch refuses to compile is named before any cell runs."""

import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from running import case_text, forked
from support import REPOSITORY, write

from conformance import InputError, cli, watch

REFUSAL = "It says: torch.compile is not supported on Python"


def on_a_future_python():
    """Torch's own check sees another version, and all other code the real one."""
    return mock.patch.object(torch, "sys", SimpleNamespace(**vars(sys) | {"version_info": (3, 99)}))


def main(args):
    with on_a_future_python():
        return cli.main(args)


@pytest.mark.parametrize(
    "command", [("run", "-n0"), ("audit", f"{REPOSITORY}/examples/mlp.py:example")], ids=str
)
def test_a_command_says_so_once_and_runs_no_cell(tmp_path, command):
    for name in "ab":
        write(tmp_path / f"cases/{name}.py", case_text())
    ran = forked(*command, cwd=tmp_path, main=main)
    assert (ran.status, ran.text.count(REFUSAL)) == (2, 1), ran.text
    assert "passed" not in ran.text and "Traceback" not in ran.text


def test_a_watch_does_not_begin():
    with on_a_future_python(), pytest.raises(InputError, match=REFUSAL), watch():
        pytest.fail("the block ran")
