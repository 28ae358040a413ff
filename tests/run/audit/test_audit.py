"""`audit`, from Python and from the command line."""

import json
import linecache
import os
import pickle
import subprocess
import sys

import pytest
import torch
from support import REPOSITORY, conformance, write

from conformance import AuditError, InputError, audit
from conformance.data.results import Cell, Coverage, Environment, Finding, Report, Status
from conformance.report.summary import format_summary
from conformance.report.wording import shorten_path
from conformance.run.audit import auditor
from conformance.run.loading import NamedFunction
from conformance.run.warm import import_torch
from tools.sweeps.models import shortfalls


@pytest.fixture(autouse=True, scope="module")
def _imports_paid_once():
    import_torch("cpu")


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)

    def forward(self, x):
        return self.linear(x).tanh()


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, scale=2):
        self.calls.add_(1)
        return self.block(x) * scale


def forget_lines(module):
    for node in module.graph.find_nodes(op="call_method", target="tanh"):
        del node.meta["stack_trace"]


def process_state():
    return (
        dict(os.environ),
        torch.get_num_threads(),
        torch.get_rng_state().tolist(),
        torch.backends.cudnn.allow_tf32,
        torch._inductor.config.fx_graph_cache,
        torch._inductor.config.trace.provenance_tracking_level,
    )


@pytest.mark.parametrize("forks", [True, False])
def test_annotates_each_submodule_and_leaves_no_trace(forks, monkeypatch):
    monkeypatch.setattr(auditor, "why_not_fork_caller", lambda: None if forks else "asked to")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    model, x = Net(), torch.randn(2, 3, requires_grad=True)
    before = process_state()
    result = audit(model, (x,), {"scale": 3}, pipelines=["dynamo", "export_nonstrict"])
    assert process_state() == before
    assert (type(model.block), type(model.block.linear)) == (Block, torch.nn.Linear)
    assert (model.calls, x.grad, model.block.linear.weight.grad) == (0, None, None)
    assert result and not result.new
    for cell in result.report.cells:
        calls = [node for _, node in cell.stages[0].nodes() if node.kind == "call"]
        paths = [node.annotation.get("audit_module") for node in calls]
        assert paths == [None, "'block.linear'", "'block'", None]


def test_a_pass_that_drops_stack_traces_is_named_with_the_line():
    passes = {"captured": [forget_lines]}
    with pytest.raises(AuditError) as raised:
        audit(Net(), (torch.randn(2, 3),), pipelines=["dynamo"], passes=passes)
    (finding,) = raised.value.result.new
    assert (finding.check, finding.stage) == ("stack_trace", "pass:forget_lines")
    assert "stack_trace missing at pass:forget_lines" in str(raised.value)
    assert f"return self.linear(x).tanh()  ({shorten_path(__file__)}:" in str(raised.value)


def test_a_graph_break_in_one_submodule_leaves_the_others_annotated():
    class Breaks(Block):
        def forward(self, x):
            y = self.linear(x).sin()
            torch._dynamo.graph_break()
            return y.cos()

    model = torch.nn.Sequential(Block(), Breaks(), Block())
    (cell,) = audit(model, (torch.randn(2, 3),), pipelines=["dynamo"], check=False).report.cells
    assert {each.op for each in cell.findings} <= {"Tensor.sin", "Tensor.cos"}
    assert {"Tensor.sin", "Tensor.cos"} <= {node.op for _, node in cell.stages[0].nodes()}


def test_a_notebooks_closure_has_its_lines(monkeypatch):
    source = (
        "def make():\n    w = torch.randn(3)\n    return (lambda x: x * w), (torch.randn(3),)\n"
    )
    name = "<ipython-input-1-abc>"
    monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))
    namespace = {"torch": torch, "__name__": "__main__"}
    exec(compile(source, name, "exec"), namespace)
    (cell,) = audit(namespace["make"], pipelines=["dynamo"]).report.cells
    (node,) = (node for _, node in cell.stages[0].nodes() if node.kind == "call")
    assert node.true_frame.text == source.splitlines()[-1].strip()


def test_an_inductor_finding_names_its_pass():
    def scale_row(x):
        x[0].mul_(2)
        return x + x

    result = audit(scale_row, (torch.randn(4, 3),), pipelines=["inductor"], check=False)
    assert "reinplace_inplaceable_ops" in {each.inductor_pass for each in result.known}


def test_an_inductor_finding_names_its_pattern():
    def make():
        from torch._inductor import config, pattern_matcher

        patterns = pattern_matcher.PatternMatcherPass()
        config.post_grad_custom_post_pass = patterns.apply
        negation = pattern_matcher.CallFunction(torch.ops.aten.neg.default, pattern_matcher.Arg())

        @pattern_matcher.register_graph_pattern(negation, pass_dict=patterns)
        def times_minus_one(match, x):
            old = match.output_node()
            new = match.graph.call_function(torch.ops.aten.mul.Tensor, (x, -1))
            new.meta["val"] = old.meta["val"]
            old.replace_all_uses_with(new)
            match.erase_nodes()

        return (lambda x: -x), (torch.randn(4),)

    result = audit(make, pipelines=["inductor"], check=False)
    (finding,) = (each for each in result.new if each.check == "stack_trace")
    assert finding.pattern == "times_minus_one"
    assert finding.inductor_pass == "pattern_matcher"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((Net(),), {}, "needs its arguments"),
        ((Net(), torch.ones(3)), {}, r"args must be a tuple, not Tensor"),
        ((lambda: Net(),), {}, r"must return \(model, args\).*not Net"),
        ((lambda: 1 / 0,), {}, "raised ZeroDivisionError"),
        ((Net(), ()), {"pipelines": ["dinamo"]}, "did you mean 'dynamo'"),
        ((Net(), ()), {"pipelines": "dynamo"}, "a list of names"),
        ((Net(), ()), {"passes": {"jiont": [forget_lines]}}, "did you mean 'joint'"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(InputError, match=message):
        audit(*arguments, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model.py", "write FILE.py:FUNCTION"),
        ("absent.py:make", "no such file"),
        ("model.py:mak", "did you mean 'make'"),
        ("model.py:size", "must be a function, not int"),
        ("no_such_package.model:make", "ModuleNotFoundError"),
    ],
)
def test_a_bad_target_is_named(text, message, tmp_path, monkeypatch):
    write(tmp_path / "model.py", "size = 3\ndef make(): ...")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(InputError, match=message):
        pickle.loads(pickle.dumps(NamedFunction(text)))()


def test_the_command_audits_a_module_and_writes_its_report(tmp_path):
    options = ("--pipeline", "dynamo", "--backend", "aot_eager", "--json", tmp_path / "r.json")
    ran = conformance("audit", "examples.mlp:example", *options, cwd=REPOSITORY)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    cells = json.loads((tmp_path / "r.json").read_text())["cells"]
    assert [(cell["pipeline"], cell["status"]) for cell in cells] == [
        ("dynamo", "passed"),
        ("backend-aot_eager", "passed"),
    ]


def test_importing_audit_does_not_import_torch():
    code = "import sys; from conformance import audit; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def report_of(*cells):
    return Report(1, Environment("2.13.0", "3.11", "cpu"), cells, defects={"old": "It is known."})


def test_one_cause_is_one_entry_across_ops_and_pipelines():
    def lost(op, known=None):
        return Finding("stack_trace", "missing", "captured", op, f"{op}()", known=known)

    text = format_summary(
        report_of(
            Cell("m", "dynamo", Status.FAILED, (lost("sin"), lost("cos"), lost("tan", "old"))),
            Cell("m", "export_strict", Status.FAILED, (lost("sin"),)),
        ),
        verbose=True,
    )
    new, known = text.split("Known defects")
    assert new.count("stack_trace missing") == 1
    assert "(3 findings in dynamo, export_strict)" in new
    assert "cos()" in new and "tan" not in new
    assert "old (1 finding in dynamo)\n    It is known." in known


@pytest.mark.parametrize(
    ("status", "counts", "expected"),
    [
        (Status.KNOWN, {"tied": 97, "unjudged": 3}, []),
        (Status.KNOWN, {"tied": 96, "exempt": 4}, ["96.0% of call nodes tied, under 97%"]),
        (Status.FAILED, {"tied": 1}, ["dynamo: failed"]),
        (Status.ERROR, {}, ["dynamo: error", "0.0% of call nodes tied, under 97%"]),
    ],
)
def test_the_bar_for_real_models(status, counts, expected):
    cell = Cell("m", "dynamo", status, coverage=(Coverage("captured", **counts),))
    assert shortfalls(report_of(cell)) == expected
