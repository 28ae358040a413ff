"""Reproducers fail on their finding, pass once it is mended, and need only torch."""

import ast
import runpy
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import pytest
from support import conformance, write

from conformance import InputError
from conformance.baselines.suite import Suite, shipped_cases
from conformance.data.options import Limits
from conformance.data.results import Finding
from conformance.reproduce.assertions import Assertion, write_assertion
from conformance.reproduce.certifying import judge_failures, write_driver
from conformance.reproduce.script import Reproducer, Sighting, write_script
from conformance.reproduce.source import copy_case
from conformance.run.cell import CellRequest, current_environment
from conformance.run.isolation import run_isolated
from conformance.run.runner import Runner

SUITE = Suite(shipped_cases())
ENVIRONMENT = current_environment("cpu")

SPOILT = """
import torch
from conformance import Case

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.Sequential(torch.nn.Linear(3, 3))

    def forward(self, x):
        with torch.fx.traceback.annotate({{"a": 0}}):
            return self.blocks(x).sin()

RECOMPUTE = torch.utils.checkpoint.CheckpointPolicy.MUST_RECOMPUTE

def spoil(module):
    last = next((n for n in module.graph.nodes if n.name == "sin"), None)
    for node in module.graph.nodes:
        if node.op.startswith("call"):
            {damage}

case = Case(Net, lambda: (torch.randn(2, 3),), passes={{"{stage}": [spoil]}})
"""

FUSED = """
import torch
from conformance import Case

def model(x):
    y = x.sin()
    z = y.relu()
    return z.cos()

def fuse(module):
    x, sin, relu, cos, _ = module.graph.nodes
    with module.graph.inserting_after(relu):
        fused = module.graph.call_function(lambda x: x.sin().relu(), (x,))
    fused.meta = {**relu.meta, "stack_trace": cos.meta["stack_trace"]}
    relu.replace_all_uses_with(fused)
    module.graph.erase_node(relu)
    module.graph.erase_node(sin)

case = Case(lambda: model, lambda: (torch.randn(3),), passes={"captured": [fuse]})
"""


def script_for(file, pipeline, is_wanted, case="case"):
    request = CellRequest(case, pipeline, ENVIRONMENT, SUITE.defects(), every_origin=True)
    cell = Runner("cpu", Limits()).run(file, request, worth_warming=True)
    finding = next(filter(is_wanted, cell.findings), None)
    assert finding, (cell.reason, cell.findings)
    script = write_script(Sighting(file, cell, finding, ENVIRONMENT))
    assert certify_in_a_fork(script) is None
    return script.text


def certify_in_a_fork(reproducer):
    """As `why_not_reproduced`, without importing torch again."""
    with tempfile.TemporaryDirectory() as folder:
        ran = run_isolated(partial(_run_driver, write_driver(reproducer, Path(folder))), Limits())
        return judge_failures(reproducer, Path(folder), ran.output)


def _run_driver(driver):
    sys.path.insert(0, str(driver.parent))
    runpy.run_path(str(driver))


def _outcome(path):
    try:
        runpy.run_path(str(path), run_name="__main__")
    except Exception as error:
        return "".join(traceback.format_exception_only(error))
    return "passes"


def outcome(script, path):
    """In a fork, which saves importing torch again."""
    tree = ast.parse(script)
    imported = {n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    imported |= {a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names}
    assert {name.partition(".")[0] for name in imported} <= {"torch", *sys.stdlib_module_names}
    path.write_text(script)
    return run_isolated(partial(_outcome, path), Limits()).value


@pytest.mark.parametrize(
    ("slug", "message"),
    [
        ("copy-loses-metadata", "AssertionError: the custom of copy_ is {}"),
        ("reinplace-drops-metadata", "AssertionError: the source_fn_stack of select_int is None"),
        ("nonstrict-keeps-only-forward-frames", "AssertionError: the stack_trace of"),
        ("replace-pattern-drops-metadata", "AssertionError: "),
        ("nonstrict-subgraphs-lack-outer-frames", "AssertionError: the stack_trace of"),
        ("load-forgets-storage-offset", "AssertionError: the val of"),
        ("in-place-op-unpairs-backward", "AssertionError: "),
        ("subgraph-backward-pairs-with-output", "AssertionError: the custom of cos is {}"),
        ("aliased-inputs-wrong-shape", "AssertionError: incorrect out shape"),
        ("joint-capture-corrupts-shared-module", "RuntimeError: Attempting to use Functional"),
        ("dtensor-export-loses-gradients", "AssertionError: Tensor-likes are not close"),
        ("flat-apply-save-raises", "SerializeError: "),
        ("strict-export-keeps-bracket-paths", "AssertionError: the nn_module_stack of"),
        ("python-random-is-baked-into-joint", "AssertionError: Tensor-likes are not close"),
    ],
)
def test_a_known_defect_is_reproduced(slug, message, tmp_path):
    defect = next(entry for entry in SUITE.defects() if entry.slug == slug)
    if not defect.affects(ENVIRONMENT.torch, "cpu"):
        pytest.skip("this torch does not have it")
    script = script_for(
        SUITE.root / f"{defect.case}.py",
        defect.pipeline,
        lambda f: f.known == slug and f.check != "expect",
        defect.case,
    )
    assert message in outcome(script, tmp_path / "script.py")


@pytest.mark.parametrize(
    ("pipeline", "stage", "check", "damage"),
    [
        ("dynamo", "captured", "stack_trace", 'node.meta.pop("stack_trace")'),
        ("dynamo", "captured", "module_stack", 'node.meta.pop("nn_module_stack", None)'),
        (
            "dynamo",
            "captured",
            "outputs",
            'node.target = {"sin": "cos"}.get(node.target, node.target)',
        ),
        ("export_strict", "captured", "annotations", 'node.meta["custom"] = {"a": 1}'),
        ("export_nonstrict", "captured", "source_fn", 'node.meta.pop("torch_fn")'),
        ("export_strict", "captured", "module_stack", 'node.meta["nn_module_stack"] = {}'),
        ("aot_joint", "joint", "provenance", 'node.meta.pop("from_node", None)'),
        ("aot_joint", "joint", "provenance", 'node.meta["from_node"] = last.meta["from_node"]'),
        ("aot_joint", "joint", "autograd_pairing", 'node.meta["seq_nr"] = id(node)'),
        ("aot_joint", "joint", "autograd_pairing", 'node.meta["is_gradient_acc"] = True'),
        ("aot_joint", "joint", "checkpoint_marks", 'node.meta["recompute"] = RECOMPUTE'),
        ("export_strict", "captured", "value_meta", 'node.meta["val"] = node.meta["val"].half()'),
        (
            "export_strict",
            "captured",
            "value_meta",
            'node.meta["val"] = node.meta["val"].T.contiguous().T',
        ),
        ("inductor", "post_grad", "module_stack", 'node.meta.pop("nn_module_stack", None)'),
    ],
)
def test_a_script_passes_once_the_fault_is_mended(pipeline, stage, check, damage, tmp_path):
    file = write(tmp_path / "spoilt.py", SPOILT.format(stage=stage, damage=damage))
    script = script_for(file, pipeline, lambda f: (f.check, f.stage) == (check, "pass:spoil"))
    assert outcome(script, tmp_path / "script.py").startswith("AssertionError")
    assert outcome(script.replace(damage, "pass"), tmp_path / "mended.py") == "passes"


def test_a_fused_node_may_name_any_of_its_lines(tmp_path):
    file = write(tmp_path / "fused.py", FUSED)
    script = script_for(file, "dynamo", lambda f: f.check == "stack_trace")
    assert "not any of" in outcome(script, tmp_path / "script.py")
    for origin in ("sin", "relu"):
        mended = script.replace("cos.meta[", f"{origin}.meta[")
        assert outcome(mended, tmp_path / f"like_{origin}.py") == "passes"


def test_a_script_about_an_error_passes_once_nothing_raises(tmp_path):
    defect = next(e for e in SUITE.defects() if e.slug == "joint-capture-corrupts-shared-module")
    if not defect.affects(ENVIRONMENT.torch, "cpu"):
        pytest.skip("this torch does not have it")
    script = script_for(SUITE.file_of(defect.case), defect.pipeline, lambda f: f.kind == "raised")
    mended = script.replace("self.second = self.first", "self.second = torch.nn.Linear(3, 3)")
    assert outcome(mended, tmp_path / "mended.py") == "passes"


def test_a_script_goes_on_with_what_a_pass_returns(tmp_path):
    damage = 'node.meta.pop("stack_trace")'
    text = SPOILT.format(stage="captured", damage=f"{damage}\n    return module").replace(
        "def spoil(module):", "import copy\ndef spoil(module):\n    module = copy.deepcopy(module)"
    )
    file = write(tmp_path / "spoilt.py", text)
    script = script_for(file, "dynamo", lambda f: f.check == "stack_trace")
    assert outcome(script, tmp_path / "script.py").startswith("AssertionError")
    assert outcome(script.replace(damage, "pass"), tmp_path / "mended.py") == "passes"


def test_a_script_keeps_the_cases_context_and_inference(tmp_path):
    damage = 'node.meta.pop("stack_trace")'
    when = 'if torch.is_autocast_enabled("cpu") and not torch.is_grad_enabled(): '
    text = SPOILT.format(
        stage="captured", damage=f'node.meta["seen"] = 1\n            {when}{damage}'
    )
    fields = 'inference=True, context=lambda: torch.autocast("cpu"), passes='
    file = write(tmp_path / "spoilt.py", text.replace("passes=", fields))
    script = script_for(file, "dynamo", lambda f: f.check == "stack_trace")
    assert outcome(script, tmp_path / "script.py").startswith("AssertionError")


def test_the_command_writes_and_tries_the_script(tmp_path):
    case = ("mutations/returns_none", "--pipeline", "export_nonstrict")
    ran = conformance("reproduce", *case, "-o", "bug.py", cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr
    assert "> 1. stack_trace" in ran.stderr and "checked: the script fails" in ran.stderr
    assert (tmp_path / "bug.py").read_text().startswith("# Fails on torch")


LOST = (Finding("stack_trace", "missing"), Assertion("assert paths == [1]", "paths = [1]"))
UNMENDABLE = (LOST[0], Assertion("assert paths == [1]", "paths = [2]"))
RAISED = (Finding("capture", "raised", actual="KeyError: 'x'"), Assertion(""))


@pytest.mark.parametrize(
    ("text", "asserted", "miss"),
    [
        ("paths = []\nassert paths == [1]", LOST, None),
        ("paths = [1]\nassert paths == [1]", LOST, "it passes"),
        ("1 / 0", LOST, "it fails in another way"),
        ("assert not 'ours'", LOST, "it fails in another way"),
        ("import os; os._exit(0)", LOST, "it fails in another way"),
        ("paths = []\nassert paths == [1]", UNMENDABLE, "it fails even with the right value"),
        ("{}['x']", RAISED, None),
        ("1 / 0", RAISED, "it fails in another way"),
    ],
)
def test_a_script_is_certified_only_if_it_shows_its_finding(text, asserted, miss):
    said = certify_in_a_fork(Reproducer(text, [asserted]))
    assert (said and said.partition(":")[0]) == miss


@pytest.mark.parametrize(
    ("values", "miss"), [("2, 3", None), ("1, 3", "it fails in 1 of its 2 checks")]
)
def test_a_test_is_certified_only_if_each_subtest_fails(values, miss):
    text = (
        "import unittest\nclass Test(unittest.TestCase):\n  def test(self):\n"
        f"    for paths in [[n] for n in ({values})]:\n      with self.subTest():\n"
        "        assert paths == [1]\n"
    )
    assert certify_in_a_fork(Reproducer(text, [LOST, LOST], is_test=True)) == miss


def test_helpers_are_inlined_and_what_only_the_harness_needs_is_left_out(tmp_path):
    write(tmp_path / "_parts.py", "import math\ndef used(): return math.pi\ndef unused(): ...\n")
    text = """
        from _parts import unused, used as model
        from conformance import Case, Node
        EXPECT = [Node("add")]
        case = Case(model, inputs=tuple, expect=EXPECT)
    """
    source = copy_case(write(tmp_path / "case.py", text))
    assert source.code.imports == ["import math"]
    assert "def used" in source.code.body and "model = used" in source.code.body
    assert "unused" not in source.code.body and "Node" not in source.code.body


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from conformance import Case\ncase = Case(**{})", "fields written out"),
        ("from conformance import Case, Node\ncase = Case(Node, tuple)", "cannot do `from conf"),
    ],
)
def test_a_case_that_cannot_stand_alone_is_refused(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        copy_case(write(tmp_path / "case.py", text))


def test_a_finding_without_an_assertion_is_refused():
    with pytest.raises(InputError, match="no script can be written"):
        write_assertion(Finding("expect", "unselected", "captured"))
