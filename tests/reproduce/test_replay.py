"""A recorded model, written out again, makes the same calls inside the same things."""

import ast
import re

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from conformance import Case
from conformance.reproduce.model_source import model_source
from conformance.reproduce.recording import record
from conformance.run.warm import import_torch

X = torch.arange(12.0).reshape(3, 4) + 1


@pytest.fixture(autouse=True)
def one_thread():
    """Later tests fork this process, which a thread pool does not survive."""
    import_torch("cpu")


def source_of(model):
    return model_source(record(Case(lambda: model, lambda: (X.clone(),)), "dynamo", "cpu"), ())


def replayed(source):
    exec(source, names := {"torch": torch})
    return names["Model"](), names["inputs"]()


def written(x):
    y = x.clone()
    y[1:, ::2] = -1
    y += 1
    y[0].mul_(x[0])
    return y


@pytest.mark.parametrize(
    ("model", "code"),
    [
        (lambda x: (-2) ** x - 1 / x, r"\(-2\) \*\* x"),
        (lambda x: x.add(x, alpha=2) + x, r"x\.add\(x, alpha=2\)"),
        (lambda x: ~(3 < x) | (x == 7), r"~gt"),  # noqa: SIM300
        (lambda x: x.T[..., None, [0, 2]] @ x[:2], r"\[\.\.\., None, \[0, 2\]\]"),
        (lambda x: x.masked_fill(x > 2, -torch.inf).to("cpu", torch.float64), r'float\("-inf"\)'),
        (lambda x: torch.cat(x.split(1)[::-1]) * x.max(0).values.size(0), r"split_2 = x\.split"),
        (lambda x: torch.ops.aten.sin.default(torch.linalg.norm(x, dim=0)), r"torch\.linalg\.norm"),
        (lambda x: torch.nn.functional.softmax(x, 1), r"softmax\(x, dim=1\)"),
        (written, r"clone \+= 1"),
    ],
)
def test_the_calls_are_spelled_as_written_and_give_the_same_result(model, code):
    source = source_of(model)
    assert re.search(code, source), source
    result = replayed(source)[0](X.clone())
    last = result[-1] if isinstance(result, tuple) else result
    torch.testing.assert_close(last, model(X.clone()), rtol=0, atol=0)


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(4)

    def __getattr__(self, name):
        return super().__getattr__(name)

    def helper(self, x):
        with torch.fx.traceback.annotate({"stage": 1, "who": object}):
            return self.norm(x)

    def forward(self, x):
        with torch.no_grad():
            scale = x.cos()
        return (
            Twice.apply(checkpoint(lambda y: y.sin(), self.helper(x), use_reentrant=False)) * scale
        )


def test_modules_functions_and_blocks_are_kept():
    source = source_of(torch.nn.Sequential(Block()))
    defined = [node.name for node in ast.parse(source).body]
    assert {"BatchNorm1d", "helper", "checkpointed", "Twice", "Block", "Model"} <= set(defined)
    assert """annotate({'stage': 1, 'who': "<class 'object'>"})""" in source
    assert source.count("with torch.no_grad():") == source.count("def __getattr__") == 1
    model, inputs = replayed(source)
    model(*inputs).sum().backward()
    assert model.weight.grad is not None and model.num_batches_tracked == 1


def test_a_call_that_needs_more_than_torch_leaves_an_input_with_its_layout_and_range():
    table = torch.arange(40).reshape(4, 10)

    def model(x):
        indices = torch.from_numpy(table.numpy().T % 3)
        return x[indices].to_sparse().to_dense().sin()

    source = source_of(model)
    assert "to_dense" not in source and "torch.randint(0, 3, (40,))" in source
    replay, inputs = replayed(source)
    assert inputs[1].stride() == (1, 10) and replay(*inputs)[-1].shape == (10, 4, 4)
