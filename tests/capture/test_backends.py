"""A backend is checked in each graph that it hands on."""

import pytest
import torch
from support import run_case
from toolchain import blamed, inputs, net
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from conformance import Case


def as_it_is(module, _inputs):
    return make_boxed_func(module.forward)


def healthy(module, example_inputs):
    return aot_autograd(fw_compiler=as_it_is)(module, example_inputs)


def before_aot(module, example_inputs):
    for node in module.graph.find_nodes(op="call_method", target="sin"):
        del node.meta["stack_trace"]
    return healthy(module, example_inputs)


def before_inductor(module, example_inputs):
    from torch.fx.passes.regional_inductor import regional_inductor

    def forward(half, half_inputs):
        sin = half.graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default)[0]
        sin.meta["custom"] = {"compile_with_inductor": 0}
        return regional_inductor(half, half_inputs)

    return aot_autograd(fw_compiler=forward, bw_compiler=as_it_is)(module, example_inputs)


@pytest.mark.parametrize(
    ("backend", "found"),
    [
        (healthy, set()),
        (before_aot, {("to_aot", "stack_trace", "before_aot")}),
        (before_inductor, {("to_inductor", "annotations", "forward")}),
    ],
)
def test_damage_is_blamed_where_it_is_handed_on(backend, found):
    cell = run_case(Case(net, inputs, backends=[backend]), f"backend-{backend.__name__}")
    assert blamed(cell) == found
    assert [each.stage for each in cell.coverage][:3] == ["captured", "to_aot", "from_aot"]
    assert not any(each.unjudged for each in cell.coverage)
