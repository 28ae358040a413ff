"""A pass that damages metadata is its own culprit, whatever known defect stands beside it."""

import copy

import pytest
import torch
from support import run_case
from torch import fx, nn
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.traceback import annotate
from torch.utils.checkpoint import checkpoint

from conformance import Case

aten = torch.ops.aten


def calls(module, op=None):
    graphs = [
        submodule.graph for submodule in module.modules() if isinstance(submodule, fx.GraphModule)
    ]
    nodes = [node for graph in graphs for node in graph.nodes if node.op.startswith("call")]
    return [node for node in nodes if op in (None, node.target)]


def writes(x):
    with annotate({"stage": 0}):
        x.add_(1)
    return x.cos()


def under_no_grad(x):
    with torch.no_grad():
        y = x.tanh()
    return x + y


def same_values(x):
    with annotate({"stage": 0}):
        y = x * 1
    with annotate({"stage": 1}):
        return y * 1


def helper(x):
    return x.tanh()


def calls_helper_twice(x):
    y = helper(x)
    return helper(y)


def recomputes(x):
    return checkpoint(torch.sin, x, use_reentrant=False).tanh()


def slices(x):
    return x[1:].tanh()


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x):
        with annotate({"stage": 0}):
            return self.layer(self.layer(x))


def drop(key):
    def damage(module):
        for node in calls(module):
            node.meta.pop(key, None)

    return damage


def second_like_first(key, op):
    def damage(module):
        first, second = calls(module, op)
        second.meta[key] = first.meta[key]

    return damage


def set_value(op, change):
    def damage(module):
        (node,) = calls(module, op)
        node.meta["val"] = change(node.meta["val"])

    return damage


def returning(wrap):
    def damage(module):
        result = fx.GraphModule(module, copy.deepcopy(module.graph))
        drop("custom")(result)
        return wrap(result)

    return damage


def stripped_program(module):
    program = torch.export.export(Twice(), (torch.randn(4, 3),), strict=True)
    drop("stack_trace")(program.graph_module)
    return program


def fold(module):
    (old,) = calls(module, torch.zeros)
    module.register_buffer("folded", torch.zeros(3))
    with module.graph.inserting_after(old):
        old.replace_all_uses_with(module.graph.get_attr("folded"))
    module.graph.erase_node(old)


def with_constant(x):
    return x + torch.zeros(3)


JOINT, CAPTURED = ("aot_joint", "joint"), ("export_strict", "captured")
DECOMPOSED = ("export_strict", "decomposed")
TRANSPOSED = set_value(aten.tanh.default, lambda value: value.t().contiguous().t())
DAMAGE = {
    "beside a bare copy_": (writes, JOINT, drop("custom"), "annotations"),
    "beside a mode wrapper": (under_no_grad, DECOMPOSED, drop("stack_trace"), "stack_trace"),
    "equal values": (
        same_values,
        CAPTURED,
        second_like_first("custom", aten.mul.Tensor),
        "annotations",
    ),
    "an outer frame": (
        calls_helper_twice,
        CAPTURED,
        second_like_first("stack_trace", aten.tanh.default),
        "stack_trace",
    ),
    "a call's number": (
        Twice,
        CAPTURED,
        second_like_first("nn_module_stack", aten.linear.default),
        "module_stack",
    ),
    "strides": (helper, DECOMPOSED, TRANSPOSED, "value_meta"),
    "an offset": (slices, CAPTURED, set_value(aten.slice.Tensor, torch.clone), "value_meta"),
    "a constant's value": (with_constant, ("dynamo", "captured"), fold, "value_meta"),
    "recompute": (recomputes, JOINT, drop("recompute"), "checkpoint_marks"),
    "a returned module": (
        Twice,
        CAPTURED,
        returning(lambda graph_module: graph_module),
        "annotations",
    ),
    "a PassResult": (
        Twice,
        JOINT,
        returning(lambda graph_module: PassResult(graph_module, True)),
        "annotations",
    ),
    "a returned program": (Twice, CAPTURED, stripped_program, "stack_trace"),
}


@pytest.mark.parametrize(("model", "where", "damage", "check"), DAMAGE.values(), ids=DAMAGE)
def test_the_pass_is_blamed(model, where, damage, check):
    pipeline, stage = where
    case = Case(
        model if isinstance(model, type) else lambda: model,
        lambda: (torch.randn(4, 3, requires_grad=model is recomputes),),
        passes={stage: [damage]},
        stop_after=[stage],
    )
    cell = run_case(case, pipeline)
    found = [finding for finding in cell.unexplained if finding.check == check]
    assert found, cell.reason
    assert {finding.stage for finding in cell.unexplained} == {f"pass:{damage.__name__}"}
    assert {(finding.culprit.file, finding.culprit.function) for finding in found} == {
        (__file__, damage.__name__)
    }


def test_a_tag_is_no_leak_and_its_loss_is_a_finding():
    def tag(module):
        for node in module.graph.nodes:
            node.meta["custom"] = {**node.meta.get("custom", {}), "shard": 1}

    def untag(module):
        for node in module.graph.nodes:
            node.meta.get("custom", {}).pop("shard", None)

    passes = {"captured": [tag], "decomposed": [untag]}
    case = Case(lambda: helper, lambda: (torch.randn(3),), passes=passes)
    lost = {(finding.stage, finding.op) for finding in run_case(case, "export_strict").unexplained}
    assert lost == {("pass:untag", "input"), ("pass:untag", "aten.tanh.default")}


def test_a_model_without_a_file_is_judged_by_its_line_numbers():
    made = {}
    exec("def model(x):\n    y = x.tanh()\n    return y.tanh()", made)
    passes = {"captured": [second_like_first("stack_trace", aten.tanh.default)]}
    case = Case(lambda: made["model"], lambda: (torch.randn(3),), passes=passes)
    (finding,) = run_case(case, "export_strict").unexplained
    assert (finding.expected, finding.actual) == ("line 3", "line 2")
