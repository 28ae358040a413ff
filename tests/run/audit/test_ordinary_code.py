"""Ordinary code on which torch is right, and an audit must say so."""

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from conformance import audit


class Outer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x).cos()


class Region(nn.Module):
    @torch.compiler.nested_compile_region
    def forward(self, x):
        return x.tanh()


def wrapped_in_a_checkpoint():
    return Outer(checkpoint_wrapper(Outer(nn.Linear(3, 3)))), (torch.randn(3),)


def forward_as_a_region():
    return Outer(Region()), (torch.randn(3),)


def static_arguments():
    marked = torch.randn(3)
    torch._dynamo.mark_static_address(marked)
    return lambda a, b, c: a * b + c, (nn.Parameter(torch.randn(3)), marked, torch.randn(3))


def mode_switches():
    def call(x):
        with torch.inference_mode(), torch.autograd.graph.disable_saved_tensors_hooks("no"):
            y = x.sin()
        return torch.func.jvp(torch.cos, (y.clone(),), (x,))[1]

    return call, (torch.randn(3),)


def hooks_that_recompile():
    model, seen = Outer(nn.Linear(3, 3)), []
    model.inner.register_forward_hook(lambda _module, args, _output: seen.append(args))
    return model, (torch.randn(3),)


@pytest.mark.parametrize(
    "build",
    [
        wrapped_in_a_checkpoint,
        forward_as_a_region,
        static_arguments,
        mode_switches,
        hooks_that_recompile,
    ],
)
def test_there_is_no_false_alarm(build):
    result = audit(build, backends=["aot_eager"])
    assert not [each for each in result.known if each.stage == "captured"]


def test_a_rebuilt_view_that_a_pass_removes_leaves_no_false_source():
    def model(x, y):
        base = x.sin()
        view = base.reshape(-1).view(4, 2)
        base.add_(1)
        return y * view

    args = (torch.randn(4, 2), torch.randn(4, 2))
    result = audit(model, args, pipelines=["inductor"], stop_after=["post_grad"])
    assert "pattern_matcher" in repr(result.report.cells[0].stages[-1])


def test_dynamo_never_compiles_our_hooks():
    def logged(x):
        print("a graph break")
        return x.cos().sin()

    def step(x):
        with torch.enable_grad():
            logged(x.exp()).sum().backward()
        return x.grad

    options = {"inference": True, "config": {"dynamo.nested_graph_breaks": True}, "check": False}
    result = audit(step, (torch.randn(3, requires_grad=True),), backends=["aot_eager"], **options)
    (cell,) = result.report.cells
    files = {frame.file for _, node in cell.stages[0].nodes() for frame in node.frames}
    assert cell.status != "error" and files == {__file__}
