"""Python's events reach the witness alike through its tracer and through `sys.monitoring`."""

import sys
from contextlib import suppress

import pytest
import torch

from conformance import Case
from conformance.capture.stages import Capture
from conformance.capture.tracing import watch_eager
from conformance.eager import watcher
from conformance.eager.python_events import Hooks
from conformance.torch_internals.fingerprints import fingerprint


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        half = grad / 2
        return half * 4


def powers(x):
    with suppress(GeneratorExit):
        yield x * x
        yield x**3


def failing(x):
    raise ValueError(x.cos())


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = torch.nn.MultiheadAttention(4, 2)

    def forward(self, x):
        size = x.shape[0]
        for _ in range(2): x = Doubling.apply(x)  # fmt: skip  # noqa: E701
        with suppress(ValueError):
            failing(x)
        x = sum(powers(x)) + next(powers(x))
        x = torch.utils.checkpoint.checkpoint(self.attention, x, x, x, use_reentrant=False)[0]
        return self.attention(x, x, x)[0].norm() * size


def watch():
    case = Case(Model, lambda: (torch.randn(3, 4, requires_grad=True),))
    return watch_eager(Capture(case, "eager", "cpu", None))


def test_lines_without_ops_custom_functions_and_repeated_calls_are_seen():
    outer = sys.gettrace(), sys.getprofile()
    witness = watch()
    assert (sys.gettrace(), sys.getprofile()) == outer
    assert {"size = x.shape[0]", "half = grad / 2"} <= {each.frame.text for each in witness.lines}
    assert sum(s.function == "apply" and s.phase == "forward" for s in witness.steps) == 2
    assert {call.index for step in witness.steps for call in step.modules} == {0, 1}
    assert any("_in_projection_packed" in step.chain for step in witness.steps)


@pytest.mark.skipif(not hasattr(sys, "monitoring"), reason="needs Python 3.12")
def test_monitoring_sees_what_the_tracer_sees(monkeypatch):
    watch()  # torch imports some modules at first use
    monitored = watch()
    monkeypatch.setattr(watcher, "hooks_for", Hooks)
    assert monitored == watch()


def test_a_tensor_that_was_looked_at_can_still_be_resized():
    tensor = torch.ones(2, dtype=torch.float64)
    assert fingerprint(tensor).norm == pytest.approx(2**0.5)
    assert tensor.resize_(100).shape == (100,)


def test_the_lines_of_an_import_inside_the_model_are_no_nodes_source(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("FACTOR = 2\n")
    monkeypatch.syspath_prepend(tmp_path)

    def model(x):
        import imported_late

        return x * imported_late.FACTOR

    case = Case(lambda: model, lambda: (torch.randn(3),))
    lines = watch_eager(Capture(case, "eager", "cpu", None)).lines
    assert {each.frames[-1].file for each in lines} == {__file__}
