"""The rehearsal can fail, and says what it is."""

import subprocess
import sys

from support import REPOSITORY, run_case, write

from conformance.execution.loading import load_case
from tools.gpu_passes import fired

SOFTMAX = REPOSITORY / "cases/cuda/online_softmax.py"


def test_no_gpu_pass_fires_in_an_ordinary_run():
    assert not list(fired(run_case(load_case(SOFTMAX, "cpu"), "inductor")))


def rehearse(folder):
    command = [sys.executable, "-m", "tools.rehearsal", "--here", folder]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    lines = done.stdout.splitlines()
    assert lines and all(each.startswith("rehearsal on the CPU") for each in lines), done.stderr
    return done.returncode, done.stdout


def test_a_pass_that_never_fired_fails_it(tmp_path):
    write(
        tmp_path / "cases/softmax.py", SOFTMAX.read_text().replace('device="cuda", **SOFTMAX', "")
    )
    status, text = rehearse(tmp_path / "cases")
    assert status == 1
    assert "online softmax: in 1 of the cells" in text
    assert "padded matrix product: NEVER FIRED" in text
    assert "RED: 1 known." in text
    assert [each.name for each in tmp_path.rglob("*") if each.is_file()] == ["softmax.py"]


def test_it_judges_what_a_case_expects_of_a_gpu(tmp_path):
    write(tmp_path / "cases/softmax.py", SOFTMAX.read_text())
    status, text = rehearse(tmp_path / "cases")
    assert status == 1
    assert "FAILED softmax" in text
    assert "op='prepare_softmax_online'" in text
    assert "op='amax'" not in text
