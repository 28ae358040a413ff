"""`MetadataSnapshot` in a user's own pytest run, with syrupy's own fixture."""

import os
import subprocess
import sys

import pytest
import torch
from support import write
from toolchain import exported, inputs, net, swap

from conformance import InputError, MetadataSnapshot

USERS_TEST = """
    import torch
    from conformance import MetadataSnapshot

    class Wave(torch.nn.Module):
        def forward(self, x):
            return x.sin()

    def test_lowering(snapshot):
        program = torch.export.export(Wave(), (torch.ones(2),))
        assert program == snapshot(extension_class=MetadataSnapshot)
        assert program.module() == snapshot(extension_class=MetadataSnapshot, name="module")
"""


def run_pytest(folder, *options):
    command = [sys.executable, "-m", "pytest", "-vv", "-p", "no:cacheprovider", *options]
    # Or syrupy would take itself for one of our xdist workers.
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)


def test_syrupy_records_it_and_shows_a_change(tmp_path):
    write(tmp_path / "test_mine.py", USERS_TEST)
    assert run_pytest(tmp_path, "--snapshot-update").returncode == 0
    program, module = sorted((tmp_path / "__snapshots__/test_mine").iterdir())
    assert "`return x.sin()`\n    sin = aten.sin.default(input[0])" in program.read_text()
    program.write_bytes(b"\xef\xbb\xbf" + program.read_bytes().replace(b"\n", b"\r\n"))
    module.write_text(module.read_text().replace("x.sin()", "x.cos()"))
    ran = run_pytest(tmp_path)
    assert "1 snapshot failed. 1 snapshot passed." in ran.stdout
    assert "-   `return x.cos()`" in ran.stdout


def test_its_text_is_stable_and_has_nested_graphs():
    text = MetadataSnapshot().serialize
    first, second = (exported(net(), inputs()) for _ in range(2))
    assert text(first) == text(second) != text(swap(second, "custom"))
    assert "conv.weight: float32[4, 2, 3, 3]" in text(first)
    assert text(torch.export.unflatten(first)).count("aten.linear.default") == 2
    with pytest.raises(InputError, match="Net holds no graph"):
        text(net())
