"""Fingerprints tell tensors apart by their values alone, and op names by what they compute."""

import pytest
import torch

from conformance.data.ops import selects, short_name
from conformance.data.plain import json_value, stable_repr
from conformance.data.values import ValueIndex, same_values
from conformance.judge.fields.module_stack import dotted_path
from conformance.torch_internals.fingerprints import fingerprint


def random(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def same(a, b):
    return same_values(fingerprint(a), fingerprint(b))


@pytest.mark.parametrize("side", [4, 100])  # whole, and sampled
def test_shape_and_rounding_do_not_matter_but_order_and_dtype_do(side):
    x = random(side, side)
    assert same(x, x.reshape(-1))
    assert same(x.t(), x.t().contiguous())
    assert same(x, x * (1 + 1e-6))
    assert not same(x, x.t())
    assert not same(x, x.double())
    assert not same(x, x * 1.01)


@pytest.mark.parametrize("special", [float("nan"), float("-inf"), torch.finfo().min])
def test_a_special_value_does_not_drown_the_others(special):
    x = random(8)
    x[0] = special
    assert same(x, x.clone())
    assert not same(x, torch.cat([x[:1], x[1:] + 1]))


def test_large_tensors_that_are_almost_all_zero_differ():
    x = torch.zeros(1_000_000)
    assert not same(x.index_fill(0, torch.tensor(7), 1), x.index_fill(0, torch.tensor(7), 2))


def test_the_index_finds_exactly_the_close_values():
    x = random(6)
    tensors = {"x": x, "close": x * (1 + 1e-6), "far": x + 1, "longer": random(7)}
    index = ValueIndex((fingerprint(tensor), name) for name, tensor in tensors.items())
    assert sorted(name for _, name in index.find(fingerprint(x))) == ["close", "x"]


@pytest.mark.parametrize(
    "op", ["aten.div.Tensor", "operator.truediv", "Tensor.__rtruediv__", "torch.div"]
)
def test_one_short_name_at_every_level(op):
    assert short_name(op) == "div"
    assert selects("div", op)
    assert not selects("div_", op)


def test_random_numbers_are_not_a_reflected_and():
    assert short_name("aten.rand.default") == short_name("torch.rand") == "rand"
    assert short_name("Tensor.__rand__") == "bitwise_and"


@pytest.mark.parametrize(
    "path",
    [
        "L['self'].blocks.0",
        "L['self']._modules['blocks']._modules['0']",
        "getattr(L['self'].blocks, '0')",
        "L['self'].blocks[0]",
    ],
)
def test_dynamos_module_paths(path):
    assert dotted_path(path) == "blocks.0"


@pytest.mark.parametrize(
    ("value", "in_json"),
    [
        ([1, "a"], [1, "a"]),
        ((1, 2), "(1, 2)"),
        ({1: 2}, "{1: 2}"),
        (float("nan"), "nan"),
        ({"b", "a"}, "{'a', 'b'}"),
    ],
)
def test_values_that_json_would_change_stay_text(value, in_json):
    assert json_value(stable_repr(value)) == in_json
