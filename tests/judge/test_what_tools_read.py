"""Damage to sizes, aliases, bindings, sources, signatures and code, and its healthy counterpart."""

import copy
from unittest import mock

import pytest
import torch
from support import run_case
from torch import nn
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.fx.traceback import NodeSource

from conformance import Case, Stage, audit
from conformance.baselines.defects import load_defects
from tools.faults import key_faults

aten = torch.ops.aten
DYNAMIC = {"x": {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))

    def forward(self, x):
        hidden = torch.cat([x, x * self.first]).t().sin()
        return hidden * self.second, torch.nonzero(x > 0)


def find(program, op):
    return program.graph.find_nodes(op="call_function", target=op)[0]


def after(step, **options):
    """The new findings of a flow that exports `Net` on a square input, and then takes the step."""

    def lower(model, args):
        program = torch.export.export(model, args, dynamic_shapes=DYNAMIC)
        yield "exported", program
        yield Stage("last", step(program, args) or program, **options)

    cell = run_case(Case(Net, lambda: (torch.randn(3, 3),), flows=[lower]), "flow-lower")
    assert cell.reason is None and all(finding.stage == "last" for finding in cell.unexplained)
    return {(finding.check, finding.node) for finding in cell.unexplained}


def with_val(node, value):
    node.meta["val"] = value
    node.meta["tensor_meta"] = torch.fx.passes.shape_prop._extract_tensor_metadata(value)


def halve_a_size(program, _args):
    node = find(program, aten.sin.default)
    with_val(node, find(program, aten.mul.Tensor).meta["val"].t().clone())


def swap_equal_symbols(program, _args):
    node = find(program, aten.mul.Tensor)
    with_val(node, node.meta["val"].t().contiguous())


def freeze_sizes(program, args):
    mode = torch._subclasses.FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
    find(program, aten.nonzero.default).meta.pop("unbacked_bindings")  # of the former ShapeEnv
    FakeTensorProp(program.graph_module, mode).propagate(*program.parameters(), *args)


def copy_a_views_value(program, _args):
    node = find(program, aten.t.default)
    node.meta["val"] = node.meta["val"].clone()


def store_a_real_tensor(program, _args):
    find(program, aten.gt.Scalar).meta["val"] = torch.ones(3, 3, dtype=torch.bool)


def unbind(program, _args):
    del find(program, aten.nonzero.default).meta["unbacked_bindings"]


def name_a_stranger(program, _args):
    node = find(program, aten.sin.default)
    node.meta["from_node"] = [NodeSource(node), NodeSource(find(program, aten.cat.default))]


def swap_equal_weights(program, _args):
    first, second, _ = program.graph_signature.input_specs
    first.target, second.target = second.target, first.target


def rename_an_output(program, _args):
    find(program, aten.nonzero.default).name = "renamed"


@pytest.mark.parametrize(
    ("step", "finding"),
    [
        (halve_a_size, ("symbolic_sizes", "sin")),
        (swap_equal_symbols, ("symbolic_sizes", "mul")),
        (freeze_sizes, ("symbolic_sizes", "x")),
        (copy_a_views_value, ("fake_value", "t")),
        (store_a_real_tensor, ("fake_value", "gt")),
        (unbind, ("unbacked_bindings", "nonzero")),
        (name_a_stranger, ("provenance_sources", "sin")),
        (swap_equal_weights, ("signature", "p_first")),
        (rename_an_output, ("signature", "output")),
    ],
)
def test_a_damaging_step_is_blamed(step, finding):
    assert finding in after(step)


@pytest.mark.parametrize(
    "step",
    [
        lambda program, _: program.run_decompositions(),
        lambda program, _: program.module(),
        lambda program, _: copy.deepcopy(program),
    ],
)
def test_a_healthy_step_is_not(step):
    assert not after(step)


def test_a_flow_can_say_that_it_narrows_sizes():
    def export_static(program, args):
        return torch.export.export(program.module(), args)

    assert ("symbolic_sizes", "x") in after(export_static)
    assert "symbolic_sizes" not in dict(after(export_static, narrows_sizes=True))


class Halves(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.full((3,), 4.0))

    def forward(self, x):
        return x / self.scale


def test_a_module_with_older_code_than_its_graph_is_blamed():
    def lower(model, args):
        module = torch.export.export(model, args).module()
        yield "exported", module
        node = find(module, aten.div.Tensor)
        node.target, module.scale = aten.mul.Tensor, module.scale.reciprocal()
        yield "last", module

    cell = run_case(Case(Halves, lambda: (torch.randn(3),), flows=[lower]), "flow-lower")
    (wrong,) = (finding for finding in cell.unexplained if finding.check == "outputs")
    assert wrong.stage == "last" and "recompile()" in wrong.actual


def test_every_judged_key_has_planted_faults():
    assert not key_faults.unplanted_keys()


@pytest.mark.parametrize("key", key_faults.KEYS[::4], ids=lambda key: key.name)
def test_a_value_of_another_type_is_a_finding(key):
    assert key_faults.outcome(key, "wrong type") == "caught"


def new_key_of_torchs():
    original = proxy_tensor.set_meta
    return mock.patch.object(
        proxy_tensor, "set_meta", lambda p, v: p.node.meta.update(novel=1) or original(p, v)
    )


def test_a_new_key_of_torchs_fails_a_case_and_is_a_note_in_an_audit():
    def add_own_key(module):
        for node in module.graph.nodes:
            node.meta["mine"] = 1

    options = {"context": new_key_of_torchs, "passes": {"captured": [add_own_key]}}
    case = Case(nn.Tanh, lambda: (torch.randn(3),), **options)
    (finding,) = run_case(case, "export_nonstrict").unexplained
    assert (finding.check, finding.stage, finding.actual) == ("census", "captured", "novel")
    result = audit(nn.Tanh(), (torch.randn(3),), pipelines=["export_nonstrict"], **options)
    of_torchs_key, of_own_key = result.report.notes
    assert "'novel'" in of_torchs_key and "'mine'" not in of_torchs_key
    assert "drop 'mine'" in of_own_key


def written_step_by_step(x):
    out = torch.zeros_like(x)
    for step in range(2):
        out[:, step] = x[:, step].exp()
    return out


def test_a_meta_function_is_the_culprit_wherever_the_node_is_and_old_entries_still_match(tmp_path):
    case = Case(lambda: written_step_by_step, lambda: (torch.randn(2, 2, 8, requires_grad=True),))
    wrong = [
        finding for finding in run_case(case, "aot_joint").findings if finding.check == "value_meta"
    ]
    assert {"forward", "backward"} == {finding.traits[0] for finding in wrong}
    assert {(finding.known, finding.culprit.function) for finding in wrong} == {
        ("copy-value-forgets-offset", "aten.copy.default")
    }
    (tmp_path / "old.toml").write_text(OLD_ENTRY)
    cell = run_case(case, "aot_joint", load_defects(tmp_path / "old.toml", None))
    assert {finding.known for finding in cell.findings if finding.check == "value_meta"} == {"old"}


OLD_ENTRY = """
format = 2
[[defect]]
slug = "old"
summary = "As --accept wrote it before a culprit could be a meta function."
torch = ">=2.9"
case = "case"
pipeline = "aot_joint"
[[defect.match]]
check = "value_meta"
culprit = ["torch/fx/proxy.py:create_node", "torch/autograd/graph.py:_engine_run_backward"]
"""
