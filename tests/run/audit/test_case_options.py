"""The fields of `Case`, in an audit."""

from contextlib import contextmanager, suppress

import pytest
import torch
from running import forked, read_cells
from support import run_case, write

from conformance import Case, InputError, Mesh, Node, Tolerance, audit
from conformance.run.warm import import_torch, warm

X = (torch.ones(4, 3),)


@pytest.fixture(autouse=True, scope="module")
def _imports_paid_once():
    import_torch("cpu")
    warm("dynamo")


def linear():
    return torch.nn.Linear(3, 3), X


def cell_of(*arguments, pipeline="dynamo", **options):
    return audit(*arguments, pipelines=[pipeline], check=False, **options).report.cells[0]


def declared(cell):
    nodes = (node for _, node in cell.stages[0].nodes() if node.kind == "call")
    return [each for node in nodes for each in node.val or () if each]


@pytest.mark.parametrize(
    "options", [{"dynamic": True}, {"dynamic_shapes": ({0: torch.export.Dim.AUTO},)}]
)
def test_dynamic_sizes(options):
    assert isinstance(declared(cell_of(linear, **options))[-1].shape[0], str)


def test_config_more_inputs_and_expect():
    def scaled(x):
        return x * x.sum().item()

    cell = cell_of(
        scaled,
        X,
        config={"dynamo.capture_scalar_outputs": True},
        more_inputs=[(torch.ones(2),), lambda: (torch.ones(5),)],
        expect=[Node("item", count=2)],
    )
    assert [(each.check, each.expected, each.actual) for each in cell.findings] == [
        ("expect", "2 nodes", "3 nodes")
    ]


def test_tolerance():
    def nudge(module):
        module.graph.find_nodes(op="call_method", target="mul")[0].update_arg(1, 2.01)

    def checks(**options):
        cell = cell_of(lambda x: x.mul(2), X, passes={"captured": [nudge]}, **options)
        return {each.check for each in cell.findings}

    assert checks() - checks(tolerance=Tolerance(0.1, 0)) == {"outputs"}


@pytest.mark.parametrize("options", [{"inference": True}, {"context": torch.inference_mode}])
def test_inference_has_no_backward(options):
    cell = cell_of(linear, pipeline="aot_joint", **options)
    assert cell.status == "passed"
    assert [graph.role for stage in cell.stages for graph in stage.graphs] == ["forward"] * 2


def test_a_cases_context_is_around_eager_and_the_compilation():
    case = Case(lambda: linear()[0], lambda: X, context=lambda: torch.autocast("cpu"))
    cell = run_case(case, "dynamo")
    assert (cell.status, declared(cell)[-1].dtype) == ("passed", "bfloat16")


def test_a_context_cannot_swallow_an_error():
    case = Case(lambda: lambda x: 1 / 0, lambda: X, context=lambda: suppress(Exception))
    assert "the model fails in eager" in run_case(case, "eager").reason


@pytest.mark.parametrize("ranks", ["fake", "real"])
def test_the_factory_takes_the_mesh(ranks):
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    def sharded(mesh):
        plan = ColwiseParallel(use_local_output=False)
        return parallelize_module(torch.nn.Linear(3, 4), mesh, plan), X

    cell = cell_of(sharded, mesh=Mesh({"tp": 2}, ranks=ranks))
    assert (cell.status, "from_local" in cell.snapshot) == ("passed", True)


@contextmanager
def broken():
    yield
    raise KeyError("on leaving")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backends": ["aot_eagre"]}, "unknown backend 'aot_eagre'; did you mean 'aot_eager'"),
        ({"config": {"dynamo.verbos": 1}}, "did you mean 'dynamo.verbose'"),
        ({"dynamic_shapes": {"y": None}}, "`dynamic_shapes` does not fit the arguments"),
        ({"export_options": {"strict": True}}, "unknown export option 'strict'"),
        ({"more_inputs": X}, "a list of tuples"),
        ({"more_inputs": [lambda: X[0]]}, "must return a tuple"),
        ({"stages": ["unflatened"]}, "did you mean 'unflattened'"),
        ({"tolerance": 0.1}, "must be a Tolerance"),
        ({"context": torch.no_grad()}, "entered more than once"),
        ({"context": int}, "`context` raised TypeError"),
        ({"context": broken}, "`context` raised KeyError"),
        ({"timeout": 0}, "above 0"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        audit(linear, **options)


MODEL = """
import contextlib, torch

def make():
    return torch.nn.Sequential(torch.nn.Linear(3, 3)), (torch.randn(2, 3),)

def other():
    return (torch.ones(2, 3),)

@contextlib.contextmanager
def wide():
    torch.set_default_dtype(torch.float64)
    yield

def writes():
    def scale_row(x):
        x[0].mul_(2)
        return x + x

    return scale_row, (torch.randn(4, 3),)
"""


def command(tmp_path, arguments):
    write(tmp_path / "m.py", MODEL)
    return forked("audit", *arguments.split(), cwd=tmp_path)


def test_the_command_takes_them_and_shows_progress(tmp_path):
    ran = command(
        tmp_path,
        "m.py:make --pipeline export_nonstrict --stop-after captured --stage reexported"
        " --inference --dynamic --config dynamo.verbose=false --tolerance 0.1 0.1 --json r.json"
        " --export-option prefer_deferred_runtime_asserts_over_guards=True"
        " --more-inputs m.py:other --context m.py:wide",
    )
    assert ran.status == 0, ran.text
    assert "export_nonstrict: captured reexported - passed in " in ran.text
    (cell,) = read_cells(tmp_path / "r.json").values()
    assert "float64" in cell["snapshot"]


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ("m.py:make --backend nope", 2, "unknown backend 'nope'"),
        ("m.py:make --config verbose", 2, "write NAME=VALUE"),
        ("m.py:make --mesh tp", 2, "write it as dp=2,tp=4"),
        ("m.py:make --mesh tp=2", 2, "takes 0 positional arguments"),
        ("m.py:writes --pipeline aot_joint", 0, "1 known"),
        ("m.py:writes --pipeline aot_joint --strict", 1, "missing at joint on aten.copy_"),
    ],
)
def test_the_commands_exit_status(tmp_path, arguments, status, text):
    ran = command(tmp_path, arguments)
    assert (ran.status, text in ran.text) == (status, True), ran.text
