"""Cells share a process for as long as none leaves anything behind."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from running import case_text, eventually, forked, is_gone, probe_text, read_cells
from support import write

from conformance import cli
from conformance.execution import runner

SIGN_IN = "open(os.environ['PIDS'], 'a').write(f'{pathlib.Path(__file__).stem} {os.getpid()}\\n')"

LEAKS = {
    "config": "torch._inductor.config.max_autotune = True",
    "config_in_place": "torch._dynamo.config.reorderable_logging_functions.add(len)",
    "dtype": "torch.set_default_dtype(torch.float64)",
    "device": "torch.set_default_device('meta')",
    "grad_mode": "torch.set_grad_enabled(False)",
    "autocast": "torch.autocast('cpu').__enter__()",
    "determinism": "torch.use_deterministic_algorithms(True)",
    "attention": "torch.backends.cuda.enable_math_sdp(False)",
    "fast_path": "torch.backends.mha.set_fastpath_enabled(False)",
    "threads_of_torch": "torch.set_num_threads(2)",
    "dispatch_mode": "torch._subclasses.FakeTensorMode().__enter__()",
    "saved_tensors": "torch.autograd.graph.saved_tensors_hooks(id, id).__enter__()",
    "annotation": "torch.fx.traceback.get_current_meta()['custom'] = {'left': 'open'}",
    "stance": "torch.compiler.set_stance('force_eager')",
    "module_hook": "torch.nn.modules.module.register_module_forward_hook(print)",
    "pytree": "torch.utils._pytree.register_constant(complex)",
    "backend": "torch._dynamo.register_backend(lambda graph, inputs: graph, 'mine')",
    "allowed": "torch.compiler.allow_in_graph(os.path.join)",
    "decomposition": "torch._decomp.decomposition_table[torch.ops.aten.silu.default] = abs",
    "op": "torch.library.define('mine::op', '(Tensor x) -> Tensor')",
    "pattern": "from torch._inductor import pattern_matcher as m; "
    "from torch._inductor.fx_passes.post_grad import pass_patterns as p; "
    "m.register_graph_pattern(m.CallFunction(torch.sin, m.Arg()), pass_dict=p[0])(print)",
    "patched_function": "torch.sin = torch.cos",
    "patched_method": "torch.fx.Graph.lint = lambda self: None",
    "shadowed_method": "torch.Tensor.sin = torch.Tensor.cos",
    "patched_library": "import math; math.floor = math.ceil",
    "patched_new_module": "import colorsys; colorsys.rgb_to_hls = lambda *rgb: rgb",
    "blocked_import": "sys.modules['sympy'] = None",
    "environment": "os.environ['LEAKED'] = '1'",
    "folder": "os.chdir('/')",
    "thread": "import threading; threading.Thread(target=time.sleep, args=[999]).start()",
    "orphan": "os.system(f'sleep 999 & echo $! > {__file__}.orphan')",
    "alarm": "signal.alarm(999)",
    "memory": "sys.modules['json'].decoder.scanner.__all__.append(b'x' * 2**30)",
}


def run(folder, *args, main=cli.main):
    """The cells, and the processes that each case has signed in from."""
    pids = folder / "pids"
    args = ("run", "-n0", "--json", "run.json", *args)
    ran = forked(
        *args, cwd=folder, main=main, warmed=("eager", "dynamo", "inductor"), PIDS=str(pids)
    )
    assert (folder / "run.json").exists(), ran.text
    processes = {}
    for name, pid in map(str.split, pids.read_text().splitlines()) if pids.exists() else ():
        processes.setdefault(name.partition("-")[0], []).append(pid)
    pids.unlink(missing_ok=True)
    return read_cells(folder / "run.json"), processes


def never_forking(args):
    """As on a GPU."""
    runner.forks_at_all = lambda device: False
    return cli.main(args)


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaky")
    for name, line in LEAKS.items():
        write(folder / f"cases/{name}-1.py", probe_text(SIGN_IN, line))
        write(folder / f"cases/{name}-2.py", probe_text(SIGN_IN))
    return folder, *run(folder)


@pytest.mark.parametrize("name", LEAKS)
def test_a_process_in_which_a_cell_left_something_runs_no_other(leaky, name):
    _, cells, processes = leaky
    assert cells[f"{name}-1", "probe"]["status"] == "passed"
    assert len(set(processes[name])) == 2


def test_every_other_cell_leaves_its_process_to_the_next(leaky):
    processes = list(leaky[2].values())
    assert [each[1] for each in processes[:-1]] == [each[0] for each in processes[1:]]


def test_an_orphan_ends_with_its_cell(leaky):
    assert eventually(lambda: is_gone((leaky[0] / "cases/orphan-1.py.orphan").read_text()), 30)


def test_isolate_gives_each_cell_a_process(tmp_path):
    for name in "abc":
        write(tmp_path / f"cases/{name}.py", probe_text(SIGN_IN))
    assert len({pid for (pid,) in run(tmp_path)[1].values()}) == 1
    assert len({pid for (pid,) in run(tmp_path, "--isolate")[1].values()}) == 3


def after_compiling(args):
    torch.compile(lambda x: x.sin(), backend="eager")(torch.ones(2))
    return cli.main(args)


def after_a_property_test(args):
    settings(max_examples=1, database=None, derandomize=True)(given(st.none())(lambda _: None))()
    return cli.main(args)


@pytest.mark.parametrize("main", [after_compiling, after_a_property_test])
def test_what_the_caller_did_before_is_put_down_to_no_cell(tmp_path, main):
    for name in "ab":
        write(tmp_path / f"cases/{name}.py", probe_text(SIGN_IN))
    processes = run(tmp_path, main=main)[1]
    assert processes["a"] == processes["b"]


def test_each_cell_imports_its_own_helpers_anew(tmp_path):
    lines = (SIGN_IN, "import _helper", "_helper.seen.append(1)", "return _helper.seen")
    for name, folder in (("a", "one"), ("b", "one"), ("c", "two")):
        write(tmp_path / f"cases/{folder}/_helper.py", f"seen = [{folder!r}]")
        write(tmp_path / f"cases/{folder}/{name}.py", probe_text(*lines, expected=[folder, 1]))
    cells, processes = run(tmp_path)
    assert [cell["status"] for cell in cells.values()] == ["passed"] * 3
    assert len({pid for (pid,) in processes.values()}) == 1


# In a place that nothing looks at.
UNSEEN = "torch.nn.functional.relu.__dict__.setdefault('visits', [])"


def test_a_red_cell_has_a_fresh_verdict_and_says_if_that_is_another(tmp_path):
    write(tmp_path / "cases/a.py", probe_text(SIGN_IN, f"{UNSEEN}.append(1)"))
    write(tmp_path / "cases/b_wrong.py", probe_text(SIGN_IN, "return 1", expected=2))
    write(tmp_path / "cases/c_victim.py", probe_text(SIGN_IN, f"return {UNSEEN}", expected=[]))
    write(tmp_path / "cases/d.py", probe_text(SIGN_IN, f"return {UNSEEN}", expected=[]))
    cells, processes = run(tmp_path)
    assert [cell["status"] for cell in cells.values()] == ["passed", "failed", "passed", "passed"]
    assert [len(set(each)) for each in processes.values()] == [1, 2, 2, 1]
    assert [bool(cell["remark"]) for cell in cells.values()] == [False, False, True, False]
    assert "it was failed" in cells["c_victim", "probe"]["remark"]


def test_only_a_fresh_process_records_a_snapshot_or_fails_one(tmp_path):
    write(tmp_path / "cases/a.py", probe_text(f"{UNSEEN}.append(1)"))
    write(
        tmp_path / "cases/b.py",
        case_text("return x.cos() if SEEN else x.sin()") + f"SEEN = bool({UNSEEN})",
    )
    for args in (["--snapshot-update"], []):
        cell = run(tmp_path, "--snapshots", "snapshots", *args)[0]["b", "dynamo"]
        assert (cell["status"], "snapshot" in cell["remark"]) == ("passed", True)
        assert "Tensor.sin" in (tmp_path / "snapshots/b/dynamo.txt").read_text()


def test_without_fork_one_fresh_interpreter_serves_until_a_cell_spoils_it(tmp_path):
    fresh = "assert sys.argv == ['-c']"
    for name, line in {"a": fresh, "b": LEAKS["dtype"], "c": fresh, "d": "os.abort()"}.items():
        write(tmp_path / f"cases/{name}.py", probe_text(SIGN_IN, line))
    cells, processes = run(tmp_path, main=never_forking)
    assert [cell["status"] for cell in cells.values()] == ["passed"] * 3 + ["error"]
    assert processes["a"] == processes["b"] != processes["c"] == processes["d"][:1]
    assert "SIGABRT" in cells["d", "probe"]["reason"]


def test_the_limit_on_output_is_each_cells_own(tmp_path):
    write(tmp_path / "cases/a.py", probe_text("print('x' * (40 << 20))"))
    write(tmp_path / "cases/b.py", probe_text(SIGN_IN, "print('y' * (40 << 20))"))
    cells, processes = run(tmp_path)
    assert (cells["b", "probe"]["status"], len(processes["b"])) == ("passed", 1)
