"""Whatever one cell does, the other cells' results and the report are whole."""

import json
import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest
import torch
from running import (
    case_text,
    contents,
    eventually,
    forked,
    is_gone,
    probe_text,
    read_cells,
    statuses,
)
from support import DEVICE, conformance, run_case, write

from conformance import Case
from conformance.baselines.snapshots.store import apply_report
from conformance.data import options as limits
from conformance.data.errors import InputError
from conformance.data.options import Limits
from conformance.report.json_file import read_report
from conformance.run.isolation import run_isolated

RUN = ("run", "--device", DEVICE)
# Leaves a process of its own behind, and says which two must be gone afterwards.
SPAWN = (
    "sleeper = subprocess.Popen(['sleep', '1000'])",
    "pathlib.Path(__file__ + '.tmp').write_text(f'{os.getpid()} {sleeper.pid}')",
    "os.rename(__file__ + '.tmp', __file__ + '.pids')",
)
FINE = probe_text("return 1", expected=1)

# By case: what it does, and the cause that its cell gives.
FAULTS = {
    "segfault": ("ctypes.string_at(0)", "crashed with SIGSEGV"),
    "abort": ("os.abort()", "crashed with SIGABRT"),
    "killed": ("os.kill(os.getpid(), signal.SIGKILL)", "crashed with SIGKILL"),
    "os_exit": ("os._exit(0)", "exited with status 0 before it had a result"),
    "sys_exit": ("sys.exit(0)", "exited with status 0 before it had a result"),
    "memory": ("return [b'x' * 2**24 for _ in range(300)], time.sleep(99)", "the memory limit"),
    "flood": ("while True: print('x' * 2**20)", "printed more than 64 MB"),
    "short_flood": ("os.write(2, b'x' * (65 << 20))", "printed more than 64 MB"),
}
HANGS = {
    "hang_in_python": "while True: time.sleep(0.01)",
    # Holding the interpreter's lock, and deaf to every signal that can be blocked.
    "hang_in_c": "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); "
    "ctypes.PyDLL(None).sleep(1000)",
}


def assert_no_process_is_left(folder, count):
    pids = [pid for file in folder.rglob("*.pids") for pid in file.read_text().split()]
    assert len(pids) == count
    assert eventually(lambda: all(map(is_gone, pids)), 30)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    for name, (line, _) in FAULTS.items():
        write(folder / f"cases/{name}.py", probe_text(*SPAWN, line))
    write(folder / "cases/a_first.py", case_text())
    write(folder / "cases/z_last.py", case_text())
    write(folder / "cases/noisy.py", probe_text(*SPAWN, r"os.write(1, b'\xff\x1b[2J' * 10**6)"))
    cap = (psutil.Process().memory_info().rss >> 20) + 800
    ran = forked(*RUN, "-n", 0, "--memory", cap, "--json", "report.json", cwd=folder)
    return folder, ran, read_cells(folder / "report.json")


@pytest.mark.parametrize("name", FAULTS)
def test_a_cell_that_dies_is_an_error_with_its_cause(faulty, name):
    cell = faulty[2][name, "probe"]
    assert cell["status"] == "error"
    assert FAULTS[name][1] in cell["reason"]


def test_a_crash_shows_the_line_that_crashed(faulty):
    assert 'segfault.py", line 7 in run' in faulty[1].text


def test_the_rest_of_the_run_is_unharmed(faulty):
    folder, ran, cells = faulty
    assert ran.status == 1
    others = {case: cell["status"] for (case, _), cell in cells.items() if case not in FAULTS}
    assert others == {"a_first": "passed", "noisy": "passed", "z_last": "passed"}
    assert not read_report(folder / "report.json").partial
    assert len(ran.text) < 50_000
    assert_no_process_is_left(folder, 2 * (len(FAULTS) + 1))


def test_a_hang_is_ended_and_says_where_it_was(tmp_path):
    for name, line in HANGS.items():
        write(tmp_path / f"cases/{name}.py", probe_text(*SPAWN, line))
    forked(*RUN, "-n", 0, "--timeout", 3, "--json", "report.json", cwd=tmp_path)
    cells = read_cells(tmp_path / "report.json")
    assert [cell["reason"] for cell in cells.values()] == ["the cell timed out after 3 s"] * 2
    assert 'hang_in_python.py", line 7 in run' in cells["hang_in_python", "probe"]["output"]
    assert_no_process_is_left(tmp_path, 4)


def test_a_killed_worker_costs_one_cell(tmp_path):
    kill = ("os.kill(os.getppid(), signal.SIGKILL)", "time.sleep(1000)")
    write(tmp_path / "cases/a.py", FINE)
    write(tmp_path / "cases/killer.py", probe_text(*SPAWN, *kill))
    write(tmp_path / "cases/z.py", FINE)
    (tmp_path / "tmp").mkdir()
    args = (*RUN, "-n", 1, "--json", "report.json")
    ran = forked(*args, cwd=tmp_path, TMPDIR=str(tmp_path / "tmp"))
    report = read_report(tmp_path / "report.json")
    assert (ran.status, report.partial) == (1, False)
    assert [cell.status for cell in report.cells] == ["passed", "error", "passed"]
    assert "crashed while running" in report.cells[1].reason
    rerun = report.cells[1].rerun.removesuffix(f" --device {DEVICE}")
    assert rerun == "conformance run cases/killer.py --pipeline probe"
    assert_no_process_is_left(tmp_path, 2)
    assert not list((tmp_path / "tmp").glob("conformance-*"))


def test_a_worker_that_cannot_start_is_not_restarted_for_ever(tmp_path):
    write(tmp_path / "cases/a.py", FINE)
    write(tmp_path / "broken/torch.py", "import os\nos._exit(3)\n")
    ran = conformance("run", "-n", 1, cwd=tmp_path, PYTHONPATH=str(tmp_path / "broken"))
    assert ran.returncode == 2
    assert "a worker died while starting" in ran.stdout + ran.stderr


@pytest.mark.parametrize("workers", ["0", "1"])
def test_ctrl_c_stops_the_run_and_marks_its_report_partial(tmp_path, workers):
    write(tmp_path / "cases/a.py", FINE)
    write(tmp_path / "cases/hang.py", probe_text(*SPAWN, "time.sleep(1000)"))
    write(tmp_path / "cases/z.py", FINE)
    with subprocess.Popen(
        [sys.executable, "-m", "conformance", *RUN, "-n", workers, "--json", "report.json"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            assert eventually((tmp_path / "cases/hang.py.pids").exists)
            os.killpg(run.pid, signal.SIGINT)  # as a terminal does
            text = run.communicate(timeout=60)[0]
        finally:
            run.kill()
    assert run.returncode == 2
    assert "partial" in text
    assert "Traceback" not in text
    assert json.loads((tmp_path / "report.json").read_text())["partial"]
    assert statuses(tmp_path / "report.json") == {("a", "probe"): "passed"}
    assert_no_process_is_left(tmp_path, 2)


LEAKS = (
    "torch._dynamo.config.disable = True",
    "torch.set_default_dtype(torch.float64)",
    "torch.set_grad_enabled(False)",
    "torch.fx.traceback.current_meta['custom'] = {'left': 'open'}",
    "torch.distributed.init_process_group('gloo', store=torch.distributed.HashStore(), "
    "rank=0, world_size=1)",
    "os.environ['LEAKED'] = '1'",
)
STATE = (
    "return [torch._dynamo.config.disable, str(torch.get_default_dtype()), "
    "torch.is_grad_enabled(), torch.fx.traceback.get_current_meta().get('custom'), "
    "torch.distributed.is_initialized(), os.environ.get('LEAKED')]"
)


def test_leaked_state_changes_no_verdict_in_any_of_ten_orders(tmp_path):
    leaked = [True, "torch.float64", False, {"left": "open"}, True, "1"]
    write(tmp_path / "cases/leaks.py", probe_text(*LEAKS, STATE, expected=leaked))
    write(tmp_path / "cases/leaks_on_import.py", "\n".join([FINE, *LEAKS]))
    write(tmp_path / "cases/__init__.py", "\n".join(["import os, torch", *LEAKS]))
    untouched = [False, "torch.float32", True, None, False, None]
    for name in ("a", "z"):
        write(tmp_path / f"cases/{name}.py", probe_text(STATE, expected=untouched))
    for seed in range(10):
        ran = forked(*RUN, "-n", 0, "--shuffle", seed, "--json", "report.json", cwd=tmp_path)
        assert list(statuses(tmp_path / "report.json").values()) == ["passed"] * 4, ran.text


def test_a_file_that_breaks_imports_does_not_break_its_neighbour(tmp_path):
    write(tmp_path / "cases/a.py", f"{FINE}\nimport sys\nsys.modules['colorsys'] = None\n")
    write(tmp_path / "cases/b.py", f"import colorsys\n{FINE}")
    forked(*RUN, "-n", 0, "--json", "report.json", cwd=tmp_path)
    assert statuses(tmp_path / "report.json") == {(name, "probe"): "passed" for name in "ab"}


@pytest.mark.parametrize("on_overflow", [signal.SIG_IGN, signal.SIG_DFL], ids=["full", "killed"])
def test_an_update_that_is_cut_short_leaves_the_old_snapshot(tmp_path, on_overflow):
    write(tmp_path / "cases/a.py", probe_text("return 'x' * 9000", expected="x" * 9000))
    args = ("run", "-n", 0, "--snapshots", "snapshots", "--snapshot-update", "--json", "run.json")
    assert forked(*args, cwd=tmp_path).status == 0
    snapshot = write(tmp_path / "snapshots/a/probe.txt", "old\n")
    before = contents(tmp_path / "snapshots")

    def update():
        # Past this size a write fails half done, or the kernel kills the writer.
        signal.signal(signal.SIGXFSZ, on_overflow)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        try:
            return apply_report(read_report(tmp_path / "run.json"), tmp_path / "snapshots")
        except InputError as error:
            return str(error)

    result = run_isolated(update, Limits())
    if on_overflow is signal.SIG_DFL:
        assert "SIGXFSZ" in result.failure
    else:
        assert f"cannot write {snapshot}" in result.value
        assert contents(tmp_path / "snapshots") == before
    assert snapshot.read_text() == "old\n"
    assert forked(*args, cwd=tmp_path).status == 0
    assert snapshot.read_text().count("x") == 9000


def test_a_fresh_interpreter_is_isolated_as_a_fork_is():
    assert run_isolated(os.getpid, Limits(), start="fresh").value not in (None, os.getpid())
    assert "SIGABRT" in run_isolated(os.abort, Limits(), start="fresh").failure


def test_a_model_past_the_size_limit_is_refused(monkeypatch):
    def endless(x):
        while True:
            x = x.sin()

    monkeypatch.setattr(limits, "LARGEST_GRAPH", 50)
    cell = run_case(Case(lambda: endless, lambda: (torch.randn(3),)), "dynamo")
    assert cell.status == "error"
    assert "more than 50 ops" in cell.reason
