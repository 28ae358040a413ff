"""`check_pass`, `--boundary`, and what a pass may add of its own."""

import operator
import traceback
from pathlib import Path

import pytest
import torch
from passes import (
    PASSES,
    aten,
    attention,
    by_pattern,
    exported,
    find,
    fuse_projections,
    replace,
    widen,
)
from running import forked
from support import write
from torch import fx
from torch.fx.experimental.const_fold import split_const_subgraphs
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.traceback import annotate
from watching import in_own_process

from conformance import AuditError, InputError, audit, check_pass, keep_metadata, watch

EXPORT = {"pipelines": ["export_strict"], "check": False}


@pytest.mark.parametrize("name", PASSES)
def test_each_naive_pass_is_red_and_is_green_once_it_is_mended(name):
    result = check_pass(PASSES[name], exported().module(), check=False)
    assert result.new and all(finding.culprit.is_users for finding in result.new)
    assert check_pass(keep_metadata(PASSES[name]), exported().module(), strict=True)


def test_the_cell_is_named_after_its_line_in_the_current_folder(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)
    (cell,) = check_pass(widen, exported().module(), check=False).report.cells
    assert " (test_check_pass.py:" in cell.case


def wave(x):
    return x.sin().cos()


def from_dynamo():
    graphs = []
    torch.compile(wave, backend=lambda module, _: graphs.append(module) or module)(torch.ones(2))
    return graphs[0]


def symbolic():
    tracer = fx.Tracer()
    tracer.record_stack_traces = True
    return fx.GraphModule({}, tracer.trace(Wave()))


class Wave(torch.nn.Module):
    def forward(self, x):
        return wave(x)


def traced():
    return make_fx(Wave(), record_stack_traces=True)(torch.ones(2))


def to_tangent(graph: fx.Graph):
    for target in ("sin", aten.sin.default):
        replace(graph, target, lambda graph, x: graph.call_function(aten.tan.default, (x,)))


@pytest.mark.parametrize("make", [from_dynamo, symbolic, traced, lambda: exported(Wave())])
@in_own_process
def test_it_takes_a_module_from_any_tracer_and_leaves_nothing_behind(make):
    hooked = [fx.Graph.create_node, fx.Interpreter.run_node, fx.Node.meta]
    with pytest.raises(
        AuditError, match=r"stack_trace.* lost on 1 node(.|\n)*culprit: +to_tangent"
    ):
        check_pass(to_tangent, make())
    module = make()
    attributes = set(vars(module.graph))
    check_pass(keep_metadata(to_tangent), module)
    assert hooked == [fx.Graph.create_node, fx.Interpreter.run_node, fx.Node.meta]
    assert set(vars(module.graph)) == attributes


def test_a_pass_that_changes_nothing_is_not_green_and_a_bad_module_is_refused():
    with pytest.raises(AuditError, match="changed nothing"):
        check_pass(keep_metadata(lambda module: None), exported().module())
    with pytest.raises(InputError, match="not function and Linear"):
        check_pass(by_pattern, torch.nn.Linear(1, 1))


def cast_between_stages(module):
    (product,) = find(module, aten.matmul.default)
    with module.graph.inserting_before(product):
        product.update_arg(0, module.graph.call_function(aten.clone.default, product.args[:1]))


@pytest.mark.parametrize(
    ("pass_", "crossing"),
    [(fuse_projections, ["cat", "linear", "split_with_sizes"]), (cast_between_stages, [])],
)
def test_a_fusion_crosses_a_boundary_and_an_inserted_node_does_not(pass_, crossing):
    mended, boundary = keep_metadata(pass_), ["pp_stage"]
    for result in (
        check_pass(mended, exported().module(), boundary=boundary, check=False),
        audit(attention, passes={"captured": [mended]}, boundary=boundary, **EXPORT),
    ):
        found = [finding for finding in result.new if finding.check == "boundary"]
        assert [finding.op.split(".")[1] for finding in found] == crossing
        assert all(finding.actual == [0, 1] for finding in found)


STAGED = """
    import torch
    from torch.fx.traceback import annotate

    def model(x):
        with annotate({"pp_stage": 0}):
            x = x.sin()
        with annotate({"pp_stage": 1}):
            x = x.cos()
        return x + 1

    def example():
        return model, (torch.randn(4),)
"""


def test_a_kernel_crosses_a_boundary_and_nodes_without_a_value_are_listed(tmp_path):
    write(tmp_path / "staged.py", STAGED)
    command = ("audit", "staged.py:example", "--inference", "--boundary")
    ran = forked(*command, "pp_stage", "--pipeline", "inductor", cwd=tmp_path)
    assert ran.status == 1 and "boundary crossed at kernels on cpp_fused_add_cos_sin_0" in ran.text
    assert "pp_stage has no value on 1 node of post_grad" in ran.text
    ran = forked(*command, "pp_stag", "--pipeline", "dynamo", cwd=tmp_path)
    assert ran.status == 2 and "pp_stage" in ran.text


@in_own_process
def test_a_watch_sees_a_kernel_cross_a_boundary():
    def model(x):
        with annotate({"pp_stage": 0}):
            x = x.sin()
        with annotate({"pp_stage": 1}):
            return x.cos()

    with watch(boundary=["pp_stage"], check=False) as watched:
        torch.compile(model)(torch.randn(4))
    assert [(finding.check, finding.stage) for finding in watched.new] == [("boundary", "kernels")]


@pytest.mark.parametrize("keeps_frames", [True, False])
def test_a_pass_may_add_a_frame_of_its_own(keeps_frames):
    def sign(module):
        for node in find(module, aten.softmax.int):
            node.stack_trace = node.stack_trace * keeps_frames + traceback.format_stack()[-1]

    assert check_pass(sign, exported().module(), check=False).ok == keeps_frames
    assert audit(attention, passes={"captured": [sign]}, **EXPORT).ok == keeps_frames


def test_numbers_that_differ_after_a_change_of_dtype_name_the_tolerance():
    def narrow(module):
        widen(module)
        find(module, aten._to_copy.default)[0].update_kwarg("dtype", torch.bfloat16)

    passes = {"captured": [keep_metadata(narrow)]}
    result = audit(attention, passes=passes, stop_after=["captured"], **EXPORT)
    assert {finding.check for finding in result.new} == {"outputs"} and "tolerance" in repr(result)


class Foldable(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (torch.nn.Parameter(torch.randn(2, 2)) for _ in range(2))

    def forward(self, x):
        with annotate({"part": "weights"}):
            first, second = self.first.t() * 2, self.second.sin()
        return x @ first + x @ second


def fold_and_take_the_readers_annotation(module):
    folded = split_const_subgraphs(module)
    for constant in folded.graph.find_nodes(op="call_function", target=operator.getitem):
        constant.meta["custom"] = next(iter(constant.users)).meta.get("custom", {})
    return folded


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr")
def test_a_folded_constant_stands_for_the_calls_that_made_it():
    def module():
        with fx.traceback.preserve_node_meta():
            return torch.export.export(Foldable(), (torch.ones(2, 2),)).module()

    assert check_pass(split_const_subgraphs, module())
    found = check_pass(fold_and_take_the_readers_annotation, module(), check=False).new
    assert [(each.check, each.kind) for each in found] == [("annotations", "missing")] * 2
