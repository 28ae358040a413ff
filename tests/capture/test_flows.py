"""A flow's healthy steps pass, and the same steps, damaged, are blamed at their own stage."""

import inspect
from contextlib import ExitStack

import pytest
import torch
from toolchain import blamed, exported, net, node_of, run_flow, swap
from torch import fx, nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.optimization import fuse
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.dialect.common.cse_pass import CSEPass
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.fx.passes.infra.pass_manager import PassManager
from torch.fx.passes.split_module import split_module
from torch.fx.traceback import preserve_node_meta

from conformance import Node, Stage
from conformance.data.messages import Remark, listening


def split(module):
    order = {node: index for index, node in enumerate(module.graph.nodes)}
    return split_module(module, None, lambda n: int(order[n] > order[node_of(module, "sin")]))


def pipelined(program):
    from torch.distributed.pipelining import Pipe

    return Pipe._from_traced(net(), program).split_gm


def scaled(program):
    module = program.module()
    module.first.weight = nn.Parameter(module.first.weight * 3)
    return module


STEPS = {
    "module": lambda program: program.module(),
    "graph_module": lambda program: program.graph_module,
    "decomposed": lambda program: program.run_decompositions(),
    "cse": lambda program: CSEPass()(program.module()).graph_module,
    "manager": lambda program: PassManager([CSEPass()])(program.module()).graph_module,
    "split": lambda program: split(program.module(check_guards=False)),
    "pipelining": pipelined,
    "unflatten": torch.export.unflatten,
    "wrapped": lambda program: nn.Sequential(program.module()),
    "inexact": scaled,
}


def flow_of(step, damage=lambda artifact: artifact):
    def lower(model, args):
        program = exported(model, args)
        yield "exported", program
        artifact = damage(STEPS[step](program))
        yield Stage("stepped", artifact, exact=step != "inexact")
        yield "again", artifact

    return lower


@pytest.mark.parametrize("step", STEPS)
def test_a_healthy_step_passes_with_every_op_tied(step):
    cell = run_flow(flow_of(step))
    assert blamed(cell) == set()
    assert [each.stage for each in cell.coverage] == ["exported", "stepped", "again"]
    assert all(each.tied >= 8 and not each.unjudged for each in cell.coverage)
    assert cell.captured_ops == cell.eager_ops


@pytest.mark.parametrize("step", STEPS)
def test_a_damaged_step_is_blamed_once(step):
    cell = run_flow(flow_of(step, lambda artifact: swap(artifact, "stack_trace")))
    assert blamed(cell) == {("stepped", "stack_trace", "swap")}


@pytest.mark.parametrize(
    ("key", "check"),
    [
        ("custom", "annotations"),
        ("stack_trace", "stack_trace"),
        ("nn_module_stack", "module_stack"),
        ("torch_fn", "source_fn"),
        ("val", "value_meta"),
    ],
)
@pytest.mark.parametrize("as_pieces", [False, True])
def test_a_field_that_is_gone_from_every_node_before_the_first_yield(key, check, as_pieces):
    def lower(model, args):
        module = exported(model, args).module(check_guards=False)
        for node in module.graph.nodes:
            node.meta.pop(key, None)
        yield "first", list(split(module).children()) if as_pieces else module

    assert blamed(run_flow(lower)) == {("first", check, "lower")}


def test_changed_numbers_are_a_finding_unless_the_stage_says_so():
    def lower(model, args):
        yield "scaled", scaled(exported(model, args))

    assert blamed(run_flow(lower)) == {("scaled", "outputs", "lower")}


@pytest.mark.parametrize("spoil", [False, True])
def test_folding_changes_weights_and_keeps_results(spoil):
    def lower(model, args):
        folded = fuse(model)
        folded.conv.bias.data += spoil
        yield "folded", folded

    assert blamed(run_flow(lower)) == ({("folded", "outputs", "lower")} if spoil else set())


@pytest.mark.parametrize("spoil", [False, True])
def test_another_calling_convention_is_still_compared(spoil):
    def lower(model, args):
        module = exported(model, args).graph_module
        first, *_, last = module.graph.find_nodes(op="placeholder")
        first.prepend(last)
        extra, result = node_of(module, "sin"), node_of(module, "linear_1")
        module.graph.output_node().args = ({"b": extra, "a": extra if spoil else result},)
        module.recompile()
        yield "moved", module

    assert blamed(run_flow(lower)) == ({("moved", "outputs", "lower")} if spoil else set())


def traced(model, args):
    yield "traced", dict(split(fx.symbolic_trace(model)).named_children())


def by_make_fx(model, args):
    yield "traced", make_fx(model)(*args)


def by_dynamo(model, args):
    graphs = []
    torch.compile(model, backend=lambda module, _: graphs.append(module) or module)(*args)
    yield "traced", graphs


def joint(model, args):
    from torch._functorch.aot_autograd import aot_export_joint_with_descriptors

    module = exported(model, args, strict=True).module()
    with preserve_node_meta(), ExitStack() as stack:
        yield "traced", aot_export_joint_with_descriptors(stack, module, args).graph_module


def exported_again(model, args):
    changed = scaled(exported(model, args))
    yield Stage("traced", exported(changed, args, strict=True), exact=False)


@pytest.mark.parametrize("flow", [traced, by_make_fx, by_dynamo, joint, exported_again])
def test_a_first_stage_is_held_to_what_its_producer_supplies(flow):
    cell = run_flow(flow)
    assert blamed(cell) == set()
    assert cell.coverage[0].tied >= 9 and not cell.coverage[0].unjudged


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls.add_(1)
        return x * 2


def test_a_run_leaves_the_artifact_as_it_was_and_sees_a_lost_write():
    def lower(model, args):
        module = exported(model, args).module()
        yield "whole", module
        assert module.calls == 0
        module.graph.erase_node(node_of(module, "add_"))
        yield "dropped", module

    assert blamed(run_flow(lower, Counting)) == {("dropped", "mutations", "lower")}


class Helped(nn.Module):
    def helper(self, x):
        return x.sin()

    def forward(self, x):
        return self.helper(x).cos()


def test_a_defect_of_export_is_known_in_a_flow_unless_the_step_mends_it():
    def lower(model, args):
        yield "decomposed", exported(model, args).run_decompositions()

    def strict(model, args):
        exported(model, args)
        yield "strict", exported(model, args, strict=True)

    found = {(each.stage, each.known) for each in run_flow(lower, Helped).findings}
    assert found == {("decomposed", "nonstrict-keeps-only-forward-frames")}
    assert run_flow(strict, Helped).status == "passed"


def test_an_export_that_records_no_annotations_says_so():
    def lower(model, args):
        yield "exported", torch.export.export(model, args)

    notes = []
    with listening(Remark, notes.append):
        assert run_flow(lower).status == "passed"
    assert "preserve_node_meta" in notes[0].text


def test_a_step_that_raises_has_its_line_and_leaves_the_stages_before_it():
    def lower(model, args):
        program = swap(exported(model, args), "stack_trace")
        yield "exported", program
        program.graph.erase_node(node_of(program, "sin"))

    cell = run_flow(lower)
    assert blamed(cell) == {
        ("exported", "stack_trace", "swap"),
        ("step after exported", "capture", "lower"),
    }
    raised, line = cell.findings[0], inspect.getsourcelines(lower)[1] + 3
    assert (raised.file, raised.line, raised.culprit.line) == (__file__, line, line)


def test_expectations_and_kwargs():
    def lower(model, args, kwargs):
        yield "exported", torch.export.export(model, args, kwargs)

    expect = [Node("linear", stage="exported", count=2), Node("sin", stage="exproted")]
    cell = run_flow(lower, args=tuple, kwargs=lambda: {"x": torch.ones(4, 2, 4, 4)}, expect=expect)
    assert blamed(cell) == {("exproted", "expect", None)}


def returns(model, args):
    return exported(model, args)


def empty(model, args):
    yield from ()


def unnamed(model, args):
    yield exported(model, args)


def no_graph(model, args):
    yield "model", model


def twice(model, args):
    yield from [("same", exported(model, args))] * 2


def no_args(model):
    yield from ()


@pytest.mark.parametrize(
    ("flow", "cause"),
    [
        (returns, "yields nothing: it returns ExportedProgram"),
        (empty, "yields nothing"),
        (unnamed, "yields ExportedProgram, and not a name"),
        (no_graph, "yields Net as 'model', which holds no graph"),
        (twice, "yields the name 'same' twice"),
        (no_args, "must take (model, args)"),
    ],
)
def test_a_misused_flow_is_bad_input_that_shows_the_right_form(flow, cause):
    cell = run_flow(flow)
    assert cell.status == "error"
    assert cause in cell.reason and 'yield "exported", program' in cell.reason


@pytest.mark.parametrize(("key", "check"), [("from_node", "provenance"), ("val", "value_meta")])
def test_a_field_that_a_step_has_added_must_stay(key, check):
    def lower(model, args):
        if key == "val":
            module = fx.symbolic_trace(model)
            yield "first", module
            FakeTensorProp(module, FakeTensorMode(allow_non_fake_inputs=True)).propagate(*args)
        else:
            yield "first", (program := exported(model, args))
            module = program.run_decompositions().module()
        yield "added", module
        del node_of(module, "sin").meta[key]
        yield "dropped", module

    assert blamed(run_flow(lower)) == {("dropped", check, "lower")}


@pytest.mark.parametrize("damaged", [False, True])
def test_lineage_leads_through_a_file_where_values_no_longer_can(tmp_path, damaged):
    def lower(model, args):
        torch.export.save(exported(scaled(exported(model, args)), args), tmp_path / "net.pt2")
        loaded = torch.export.load(tmp_path / "net.pt2")
        yield Stage("loaded", swap(loaded, "custom") if damaged else loaded, exact=False)

    cell = run_flow(lower)
    assert blamed(cell) == ({("loaded", "annotations", "swap")} if damaged else set())
    assert {node.tie for _, node in cell.stages[0].nodes() if node.kind == "call"} == {"copied"}
