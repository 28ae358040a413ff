"""CUDA cases run in forks, unless the process that would fork them has touched the GPU."""

import os
import subprocess
import sys

import pytest
from running import probe_text
from support import conformance, write

PYTEST = ("-m", "pytest", "-p", "conformance.plugin", "--cases", "cases", "--device", "cuda")


@pytest.mark.parametrize(
    ("conftest", "is_fork"),
    [("", True), ("import torch; torch.cuda.is_available()", False)],
    ids=["untouched", "touched"],
)
def test_each_case_can_use_the_gpu(tmp_path, conftest, is_fork):
    write(tmp_path / "conftest.py", conftest)
    where = "return [sys.argv != ['-c'], torch.ones(2).sin().device.type]"
    for name in "ab":
        write(tmp_path / f"cases/{name}.py", probe_text(where, expected=[is_fork, "cuda"]))
    environment = os.environ.copy()
    environment.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)  # under which asking touches nothing
    ran = subprocess.run(
        [sys.executable, *PYTEST], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (ran.returncode, "2 passed" in ran.stdout) == (0, True), ran.stdout + ran.stderr


def test_a_probe_compiles_and_differentiates_in_its_own_thread(tmp_path):
    lines = (
        "import psutil, threading",
        "x, threads = torch.ones(2, requires_grad=True), []",
        "x.register_hook(lambda _: threads.append(threading.get_ident()))",
        "torch.compile(torch.sin)(x).sum().backward()",
        "return [threads == [threading.get_ident()], len(psutil.Process().children())]",
    )
    write(tmp_path / "cases/a.py", probe_text(*lines, expected=[True, 0]))
    # The simulator's own value is 1, which would hide Inductor's pool.
    pool = {"TORCHINDUCTOR_COMPILE_THREADS": "2"}
    ran = conformance("run", "--device=cuda", "-n0", cwd=tmp_path, **pool)
    assert ran.returncode == 0, ran.stdout
