"""An audit keeps the user's compilation, their arguments' nature, and a step's own backward."""

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.traceback import annotate, preserve_node_meta

from conformance import audit

aten = torch.ops.aten


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 4))

    def forward(self, x):
        with annotate({"part": "block"}):
            return (x @ self.weight).sin()


def forget(graph):
    for node in getattr(graph, "graph", graph).nodes:
        if node.target in ("sin", aten.sin.default):
            del node.meta["stack_trace"]


OPTIONS = {"post_grad_custom_post_pass": forget}


def blamed(result):
    return {(each.stage, each.culprit.function) for each in result.new}


def whole():
    return torch.compile(Block(), options=OPTIONS)


def by_block():
    return nn.Sequential(nn.Tanh(), torch.compile(Block(), options=OPTIONS))


def function():
    return torch.compile(lambda x: x.sin(), options=OPTIONS)


@pytest.mark.parametrize("build", [whole, by_block, function])
def test_a_pass_in_the_options_of_torch_compile_is_checked(build):
    stop = {"inference": True, "stop_after": ["post_grad"], "check": False}
    result = audit(build(), (torch.randn(2, 4),), pipelines=["inductor"], **stop)
    assert blamed(result) == {("post_grad", "forget")}
    (cell,) = result.report.cells
    assert (cell.captured_ops < cell.eager_ops) == (build is by_block)


def test_the_models_own_backend_gets_a_cell():
    def mine(module, inputs):
        forget(module)
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    model = torch.compile(Block(), backend=mine)
    result = audit(model, (torch.randn(2, 4),), pipelines=["dynamo"], check=False)
    assert [cell.pipeline for cell in result.report.cells] == ["dynamo", "backend-mine"]
    assert blamed(result) == {("to_aot", "forget")}


def test_post_grad_and_the_kernels_are_judged_behind_a_backend():
    def engine(module, inputs):
        return torch._inductor.compile(module, inputs, OPTIONS)

    result = audit(Block(), (torch.randn(2, 4),), backends=[engine], inference=True, check=False)
    assert blamed(result) == {("post_grad", "forget")}
    assert any(stage.kernels for stage in result.report.cells[0].stages)


class Uncopyable(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


def test_arguments_that_deepcopy_refuses_are_audited_as_what_they_are():
    def check(hidden, first, second, subclass):
        assert not hidden.is_leaf and type(subclass) is Uncopyable
        assert first._base is second._base is not None
        return hidden.sin() + first * second

    base, hidden = torch.randn(2, 3), torch.randn(3, requires_grad=True).exp()
    arguments = hidden, base[0], base[1], torch.randn(3).as_subclass(Uncopyable)
    (cell,) = audit(check, arguments, pipelines=["eager"]).report.cells
    assert "gradients\n  input 0" in cell.snapshot


class Step(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()

    def forward(self, x):
        loss = self.block(x).square().mean()
        (gradient,) = torch.autograd.grad(loss, [self.block.weight])
        return loss.detach(), self.block.weight.detach() - 0.1 * gradient


def traced(model, args):
    def step(weights, *args):
        return torch.func.functional_call(model, weights, args)

    tracing, patched = (
        torch.compiler._non_strict_tracing_context,
        torch.compiler._patch_engine_backward,
    )
    with preserve_node_meta(), tracing(), patched():
        return make_fx(step, record_stack_traces=True)(dict(model.named_parameters()), *args)


def forgets(model, args):
    yield "traced", traced(model, args)


def annotates(model, args):
    module, forward = traced(model, args), {}
    for node in (each for each in module.graph.nodes if each.op == "call_function"):
        if not node.meta.get("autograd_backward"):
            forward.setdefault(node.meta["seq_nr"], node)
        elif source := forward.get(node.meta["seq_nr"]):
            kept = ("custom", "stack_trace", "torch_fn")
            node.meta.update({key: source.meta[key] for key in kept if key in source.meta})
    yield "traced", module


def test_a_traced_step_must_give_its_backward_the_annotations_of_the_forward():
    result = audit(Step(), (torch.randn(2, 4),), flows=[forgets, annotates], check=False)
    forgotten, annotated = result.report.cells
    assert "aten.mm.default" in {e.op for e in forgotten.unexplained if e.check == "annotations"}
    assert not annotated.unexplained
    assert all(each.tied and not each.unjudged for each in annotated.coverage)
