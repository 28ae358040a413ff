"""Damage to ranges, fake modes, partitions, parameters and kernels, with healthy controls."""

import copy
import io
from unittest import mock

import pytest
import torch
from support import run_case
from toolchain import blamed, exported, inputs, net, node_of, run_flow
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.export import Dim
from torch.export.graph_signature import InputKind
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

from conformance import Case, Stage, audit

aten = torch.ops.aten


def after(step, **options):
    """The checks that fail after a step on an exported program, whose batch is dynamic."""

    def lower(model, args):
        program = exported(model, args, dynamic_shapes=({0: Dim("rows", min=3, max=64)},))
        program.graph_module.meta["custom"] = {"target": "npu"}
        yield "exported", program
        yield Stage("last", step(program) or program, **options)

    found = blamed(run_flow(lower))
    assert {stage for stage, _, _ in found} <= {"last"}
    return {check for _, check, _ in found}


def reload(program):
    saved = io.BytesIO()
    torch.export.save(program, saved)
    return torch.export.load(io.BytesIO(saved.getvalue()))


def export_with_another_range(program):
    return exported(program.module(), inputs(), dynamic_shapes=({0: Dim("rows", min=4, max=8)},))


def retarget(program):
    program.graph_module.meta["custom"] = {"target": "gpu", "version": 2}


@pytest.mark.parametrize(
    "step", [reload, export_with_another_range, retarget, lambda p: p.run_decompositions().module()]
)
def test_a_healthy_step_keeps_ranges_modes_and_the_graphs_annotation(step):
    assert after(step) == set()


def with_range(*bounds):
    def step(program):
        lowered = program.run_decompositions({})
        for symbol, old in list(lowered.range_constraints.items()):
            lowered.range_constraints[symbol] = type(old)(*bounds)
        return lowered

    return step


@pytest.mark.parametrize(
    ("bounds", "on_purpose", "fails"),
    [((4, 8), False, True), ((4, 8), True, False), ((3, 99), True, True)],
)
def test_a_range_may_only_be_narrowed_and_only_on_purpose(bounds, on_purpose, fails):
    found = after(with_range(*bounds), narrows_sizes=on_purpose)
    assert found == ({"range_constraints"} if fails else set())


def forget_ranges(program):
    program.range_constraints.clear()


def forget_target(program):
    del program.graph_module.meta["custom"]


def fake_a_weight_anew(program):
    weight = node_of(program, "p_first_weight")
    weight.meta["val"] = FakeTensorMode().from_tensor(program.state_dict["first.weight"])


def freeze_a_weight(program):
    spec = next(s for s in program.graph_signature.input_specs if s.target == "second.bias")
    spec.kind = InputKind.CONSTANT_TENSOR
    program.constants[spec.target] = program.state_dict.pop(spec.target).detach()


@pytest.mark.parametrize(
    ("step", "check"),
    [
        (forget_ranges, "range_constraints"),
        (forget_target, "annotations"),
        (fake_a_weight_anew, "fake_mode"),
        (freeze_a_weight, "lifted_parameters"),
    ],
)
def test_a_damaging_step_is_blamed(step, check):
    assert after(step) == {check}


def partition(damage):
    """The checks that fail once `sin` is a partition, whose call has been given to `damage`."""

    def lower(model, args):
        module = exported(model, args).module(check_guards=False)
        yield "exported", module
        support = create_op_support(lambda _, node: node.target is aten.sin.default)
        partitioner = CapabilityBasedPartitioner(module, support, allows_single_node_partition=True)
        fused = partitioner.partition_and_fuse()
        damage(fused.graph.find_nodes(op="call_module")[0], node_of(fused, "linear"))
        yield "fused", fused

    return {(stage, check) for stage, check, _ in blamed(run_flow(lower))}


def test_the_call_of_a_partition_needs_no_origin_and_may_have_a_tag():
    def strip(call, _other):
        call.meta = {"val": call.meta["val"], "custom": {"backend": "npu"}}

    assert partition(strip) == partition(lambda *_: None) == set()


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        (lambda call, _: call.meta.pop("val"), "value_meta"),
        (lambda call, other: call.meta.update(stack_trace=other.stack_trace), "stack_trace"),
        (lambda call, _: call.meta.update(custom={"part": 2}), "annotations"),
        (
            lambda call, other: call.meta.update(nn_module_stack=other.meta["nn_module_stack"]),
            "module_stack",
        ),
    ],
)
def test_the_call_of_a_partition_keeps_its_val_and_names_no_stranger(damage, check):
    assert partition(damage) == {("fused", check)}


@pytest.mark.parametrize("with_backward", [False, True])
def test_forward_nodes_may_be_renumbered_only_with_their_backward(with_backward):
    def renumber(module):
        for node in module.graph.nodes:
            if "seq_nr" in node.meta and (
                with_backward or "forward" in node.meta.get("partitioner_tag", "")
            ):
                node.meta["seq_nr"] += 1000

    case = Case(net, inputs, passes={"joint": [renumber]}, stop_after=["joint"])
    wrong = {("pass:renumber", "autograd_pairing", "renumber")}
    assert blamed(run_case(case, "aot_joint")) == (set() if with_backward else wrong)


class Listed(nn.Module):
    def __init__(self, keep):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(3))
        self.gains = [keep(self.gain)]

    def forward(self, x):
        return x * self.gains[0] + self.gain


@pytest.mark.parametrize(("keep", "is_lost"), [(lambda gain: gain, True), (torch.detach, False)])
def test_a_constant_is_wrong_only_where_eager_read_the_parameter(keep, is_lost):
    case = Case(lambda: Listed(keep), lambda: (torch.randn(3),))
    found = [
        (f.stage, f.check, f.expected) for f in run_case(case, "export_nonstrict", ()).findings
    ]
    assert found == [("captured", "lifted_parameters", "parameter gain")] * is_lost


def two_products(a, b):
    square = a @ a
    return square @ b


def with_stack_traces(choose):
    from torch._inductor import ir
    from torch._inductor.virtualized import V

    def get_stack_traces(_operation):
        return choose([node.stack_trace for node in V.graph.module.graph.nodes if node.stack_trace])

    return mock.patch.object(ir.IRNode, "get_stack_traces", get_stack_traces)


@pytest.mark.parametrize(
    ("choose", "kind"),
    [(lambda traces: traces[-1:], "wrong"), (lambda _: [], "missing"), (copy.copy, "leaked")],
)
def test_a_kernels_stack_traces_are_those_of_its_nodes_in_both_directions(choose, kind):
    case = Case(
        lambda: two_products,
        lambda: (torch.randn(2, 2), torch.randn(2, 2, requires_grad=True)),
        context=lambda: with_stack_traces(choose),
    )
    found = {(f.check, f.kind, f.graph) for f in run_case(case, "inductor").unexplained}
    assert ("kernel_stack_traces", kind, "forward") in found
    assert kind != "missing" or ("kernel_stack_traces", kind, "backward") in found
    assert {check for check, _, _ in found} == {"kernel_stack_traces"}


def test_two_stack_traces_differ_if_they_mark_other_parts_of_one_line():
    def products(a, b):
        return torch.mm(b, torch.mm(a, a))

    case = Case(
        lambda: products,
        lambda: (torch.randn(2, 2), torch.randn(2, 2)),
        context=lambda: with_stack_traces(lambda traces: traces[-1:]),
    )
    (finding,) = run_case(case, "inductor").unexplained
    assert (finding.check, finding.kind) == ("kernel_stack_traces", "wrong")
    assert finding.expected != finding.actual


def test_the_loss_of_dynamos_key_is_not_hidden_by_exports():
    def lower(model, args):
        program = exported(model, args, strict=True)
        yield "exported", program
        del node_of(program, "sin").meta["source_fn_stack"]
        yield "dropped", program

    cell = run_flow(lower)
    assert [(f.stage, f.check, f.node) for f in cell.unexplained] == [
        ("dropped", "source_fn", "sin")
    ]


@pytest.mark.parametrize(("pipeline", "is_checked"), [("inductor", True), ("dynamo", False)])
def test_only_counts_the_rules_for_kernels_as_checked_where_there_are_kernels(pipeline, is_checked):
    only = ["kernel_nodes", "kernel_stack_traces"]
    args = torch.randn(2, 2), torch.randn(2, 2)
    assert audit(two_products, args, pipelines=[pipeline], only=only, check=False).ok == is_checked


def test_a_kernel_that_reads_an_empty_tensor_does_not_compute_it():
    def drop_rows(x):
        return x * torch.empty(4, 1).bernoulli_(0.5)

    result = audit(drop_rows, (torch.randn(4, 8),), pipelines=["inductor"], check=False)
    (kernels,) = result.report.cells[0].stages[-1].kernels
    assert "empty" in kernels.without_code and result.ok
