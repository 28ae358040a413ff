"""A flow's stage gives eager's gradients, or the account says why they were not compared."""

import pytest
import torch
from toolchain import blamed, exported, node_of, run_flow
from torch import fx, nn
from torch.fx.experimental.optimization import fuse

aten = torch.ops.aten


def list_skipped(cell):
    return {item.name: item.why for item in cell.account if item.what == "gradients"}


def detach_sine(module):
    sine = node_of(module, "sin")
    with module.graph.inserting_after(sine):
        detached = module.graph.call_function(aten.detach.default, (sine,))
    detached.meta = dict(sine.meta)
    sine.replace_all_uses_with(detached, lambda user: user is not detached)
    module.recompile()
    return module


@pytest.mark.parametrize("start", ["yielded", "not yielded", "decomposed"])
def test_a_step_that_cuts_a_gradient_is_blamed(start):
    def lower(model, args):
        program = exported(model, args)
        module = (program.run_decompositions() if start == "decomposed" else program).module()
        if start != "not yielded":
            yield "exported", module
        yield "cut", detach_sine(module)
        assert all(weight.grad is None for weight in module.parameters())

    assert ("cut", "gradients", "lower") in blamed(run_flow(lower))


def test_a_transformer_is_no_tracer_of_torchs():
    class Detaching(fx.Transformer):
        def call_function(self, target, args, kwargs):
            result = super().call_function(target, args, kwargs)
            return result.detach() if target is aten.sin.default else result

    def lower(model, args):
        module = exported(model, args).module(check_guards=False)
        yield "exported", module
        yield "cut", Detaching(module).transform()

    assert ("cut", "gradients", "lower") in blamed(run_flow(lower))


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(_ctx, x):
        return x * 1

    @staticmethod
    def backward(_ctx, gradient):
        return -gradient


class Stops(nn.Module):
    def __init__(self, stop):
        super().__init__()
        self.gain, self.stop = nn.Parameter(torch.rand(4)), stop

    def forward(self, x):
        return self.stop(x * self.gain) * self.gain


def square_without_grad(x):
    with torch.no_grad():
        return x * x


@pytest.mark.parametrize(
    ("stop", "skipped"),
    [
        (torch.sin, []),
        (Reverse.apply, ["exported", "decomposed", "module"]),
        (square_without_grad, ["decomposed", "module"]),
    ],
)
def test_what_torchs_tracers_drop_by_design_is_no_finding_and_is_said(stop, skipped):
    def lower(model, args):
        yield "exported", (program := exported(model, args))
        yield "decomposed", (program := program.run_decompositions())
        yield "module", program.module()

    cell = run_flow(lower, lambda: Stops(stop))
    assert blamed(cell) == set()
    assert list(list_skipped(cell)) == skipped
    assert [stage.name for stage in cell.stages if not stage.ran_backward] == skipped


def test_folded_weights_have_other_gradients():
    def lower(model, args):
        yield "folded", fuse(model)

    cell = run_flow(lower)
    assert blamed(cell) == set()
    assert list_skipped(cell) == {"folded": "its weights differ from the model's"}


def test_a_stage_for_inference_only_may_raise_in_its_backward():
    def lower(model, args):
        module = exported(model, args).module()
        yield "exported", module
        node_of(module, "mul").target = torch.ops.prims.mul.default
        module.recompile()
        yield "lowered", module

    cell = run_flow(lower)
    assert blamed(cell) == set()
    assert list_skipped(cell)["lowered"].startswith("its backward raises")
