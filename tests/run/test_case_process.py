"""Each case has a process of its own, which starts from the same state as every other."""

import importlib
import sys

import pytest
from running import case_text, forked, outcome, probe_text, read_cells
from support import REPOSITORY, write

from conformance import cli
from conformance.report.json_file import read_report
from conformance.run import runner

SIGN_IN = "open(os.environ['PIDS'], 'a').write(f'{pathlib.Path(__file__).stem} {os.getpid()}\\n')"
IMPORTS = "import os, pathlib, sys, torch"
TWO_CELLS = 'pipelines=["eager", "dynamo"]'


def run(folder, *args, main=cli.main, **environment):
    """The cells, and the processes that each case has signed in from."""
    pids = folder / "pids"
    args = ("run", "-n0", "--json", "run.json", *args)
    ran = forked(*args, cwd=folder, main=main, PIDS=str(pids), **environment)
    assert (folder / "run.json").exists(), ran.text
    processes = {}
    for name, pid in map(str.split, pids.read_text().splitlines()) if pids.exists() else ():
        processes.setdefault(name, set()).add(pid)
    pids.unlink(missing_ok=True)
    return read_cells(folder / "run.json"), processes


def signing_case(*lines, fields=TWO_CELLS):
    """A case that runs the lines, and signs in, whenever it makes its inputs."""
    body = "".join(f"    {line}\n" for line in (SIGN_IN, *lines))
    return (
        f"{IMPORTS}\nfrom conformance import Case\n"
        f"def inputs():\n{body}    return (torch.randn(3),)\n"
        f"case = Case(model=torch.nn.Tanh, inputs=inputs, {fields})\n"
    )


def statuses(cells):
    return [cell["status"] for cell in cells.values()]


def test_what_earlier_cases_set_in_a_library_does_not_save_a_case_that_fails_alone(tmp_path):
    write(tmp_path / "installed/library.py", "class S: careful = False\nsettings = S()\n")

    def with_library_imported(args):
        sys.path.append(str(tmp_path / "installed"))
        importlib.import_module("library")
        return cli.main(args)

    for index in range(9):
        text = probe_text("import library", "library.settings.careful = True")
        write(tmp_path / f"cases/a{index}.py", text)
    text = probe_text("import library", "return library.settings.careful", expected=True)
    write(tmp_path / "cases/z.py", text)
    assert statuses(run(tmp_path, main=with_library_imported)[0]) == ["passed"] * 9 + ["failed"]


def test_a_cases_cells_share_a_process_unless_they_are_isolated(tmp_path):
    for name in "ab":
        write(tmp_path / f"cases/{name}.py", signing_case())
    for args, count in (([], 1), (["--isolate"], 2)):
        processes = run(tmp_path, *args)[1]
        assert [len(pids) for pids in processes.values()] == [count, count]
        assert not processes["a"] & processes["b"]


LEAKS = {
    "config": "torch._inductor.config.max_autotune = True",
    "dtype": "torch.set_default_dtype(torch.float64)",
    "annotation": "torch.fx.traceback.get_current_meta()['custom'] = {'left': 'open'}",
    "process_group": "torch.distributed.is_initialized() or torch.distributed.init_process_group("
    "'gloo', store=torch.distributed.HashStore(), rank=0, world_size=1)",
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_setting_that_a_cell_leaves_does_not_reach_the_cases_next_cell(tmp_path, name):
    write(tmp_path / "cases/a.py", signing_case(LEAKS[name]))
    cells, processes = run(tmp_path)
    assert (cells["a", "eager"]["status"], len(processes["a"])) == ("passed", 2)


def test_a_cell_that_crashes_costs_the_case_no_other(tmp_path):
    once = "os.path.exists('crashed') or (open('crashed', 'w'), os.abort())"
    write(tmp_path / "cases/a.py", signing_case(once))
    assert statuses(run(tmp_path)[0]) == ["error", "passed"]


def test_a_file_that_defines_an_op_is_imported_once_for_its_cells(tmp_path):
    define = "torch.library.define('mine::op', '(Tensor x) -> Tensor')"
    write(tmp_path / "cases/a.py", case_text(fields=TWO_CELLS) + define)
    assert statuses(run(tmp_path)[0]) == ["passed", "passed"]


def test_saving_a_namedtuple_leaves_its_type_unregistered_for_the_next_cell(tmp_path):
    text = case_text(
        "return Pair(x.sin(), x.cos())", 'pipelines=["export_strict"], backends=[unregistered]'
    )
    before = (
        "import collections\nPair = collections.namedtuple('Pair', 'a b')\n"
        "def unregistered(graph, inputs):\n"
        "    assert Pair not in torch.utils._pytree.SUPPORTED_NODES\n"
        "    return graph\n"
    )
    write(tmp_path / "cases/a.py", before + text)
    cells = run(tmp_path)[0]
    assert [pipeline for _, pipeline in cells] == ["export_strict", "backend-unregistered"]
    assert statuses(cells) == ["passed", "passed"]


def test_each_case_imports_its_own_helpers(tmp_path):
    lines = ("import _helper", "_helper.seen.append(1)", "return _helper.seen")
    for name, folder in (("a", "one"), ("b", "one"), ("c", "two")):
        write(tmp_path / f"cases/{folder}/_helper.py", f"seen = [{folder!r}]")
        write(tmp_path / f"cases/{folder}/{name}.py", probe_text(*lines, expected=[folder, 1]))
    assert statuses(run(tmp_path)[0]) == ["passed"] * 3


def test_the_limit_on_output_is_each_cells_own(tmp_path):
    once = "os.path.exists('printed') or print('x' * (40 << 20), open('printed', 'w'))"
    again = "def noisy(graph, inputs):\n    print('y' * (40 << 20))\n    return graph\n"
    fields = 'pipelines=["eager"], backends=[noisy]'
    write(tmp_path / "cases/a.py", again + signing_case(once, fields=fields))
    cells, processes = run(tmp_path)
    assert (statuses(cells), len(processes["a"])) == (["passed", "passed"], 1)


def test_without_fork_each_case_has_a_fresh_interpreter(tmp_path):
    def never_forking(args):
        runner.start_method = lambda device: "fresh"
        return cli.main(args)

    for name in "ab":
        write(tmp_path / f"cases/{name}.py", signing_case("assert sys.argv == ['-c']"))
    cells, processes = run(tmp_path, main=never_forking)
    assert statuses(cells) == ["passed"] * 4
    assert len(processes["a"]) == len(processes["b"]) == len(processes["a"] - processes["b"]) == 1


def test_isolated_cells_agree_with_those_that_share_their_cases_process(tmp_path):
    names = ("namedtuples", "annotations/graph_break.py", "mutations/row_view.py")
    paths = [REPOSITORY / "cases" / name for name in names]
    outcomes = []
    for args in ([], ["--isolate"]):
        run(tmp_path, *paths, *args)
        outcomes.append(list(map(outcome, read_report(tmp_path / "run.json").cells)))
    assert len(outcomes[0]) > 20
    assert outcomes[0] == outcomes[1]
