"""What the eager run does not prove raises no alarm, and what it does prove still does."""

import pytest
import torch
from support import run_case
from torch import nn
from torch.utils.checkpoint import checkpoint

from conformance import Case
from conformance.capture.stages import Capture
from conformance.capture.tracing import watch_eager


def batch():
    return (torch.randn(4, 8, requires_grad=True),)


def wrong_results(cell):
    assert cell.stages and not cell.reason
    return {found.message for found in cell.findings if found.size}


def changing(change):
    """A backend that runs the graph, and changes each of its results."""

    def changed(module, _inputs):
        return lambda *args: [change(result) for result in module(*args)]

    return [changed]


def in_mode(is_grad_enabled, function):
    def run(x):
        with torch.set_grad_enabled(is_grad_enabled):
            return function(x)

    return run


def checkpointed(function, reentrant=False):
    return lambda x: checkpoint(function, x, use_reentrant=reentrant)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize(
    ("model", "region"),
    [
        (checkpointed(torch.sin), "whole"),
        (checkpointed(torch.sin, reentrant=True), "whole"),
        (checkpointed(in_mode(False, torch.sin)), "whole"),
        (checkpointed(checkpointed(torch.sin), reentrant=True), "whole"),
        (in_mode(False, checkpointed(torch.sin)), None),
        (in_mode(False, checkpointed(torch.sin, reentrant=True)), None),
        (in_mode(False, checkpointed(in_mode(True, torch.sin))), None),
    ],
)
def test_a_checkpoint_is_a_region_if_it_begins_with_gradients_on(model, region):
    witness = watch_eager(Capture(Case(lambda: model, batch), "eager", "cpu", None))
    steps = [step for step in witness.steps if step.function == "torch.sin"]
    assert {step.checkpoint for step in steps} == {region}


class Frozen(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.head = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        with torch.no_grad():
            features = checkpoint(self.base, x, use_reentrant=False)
        return checkpoint(self.head, features, use_reentrant=False)


def test_only_the_checkpoint_outside_no_grad_owes_its_marks():
    def unmark(module):
        for node in module.graph.nodes:
            node.meta.pop("recompute", None)

    cell = run_case(Case(Frozen, batch, passes={"joint": [unmark]}), "aot_joint")
    assert {(found.stage, found.check) for found in cell.unexplained} == {
        ("pass:unmark", "checkpoint_marks")
    }


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = None

    def forward(self, x):
        self.last, self.undeclared = x.sin(), x.cos()
        return self.last * 2


@pytest.mark.parametrize("pipeline", ["dynamo", "export_strict", "export_nonstrict", "aot_joint"])
def test_an_attribute_may_become_a_tensor(pipeline):
    assert not wrong_results(run_case(Case(Remembering, batch), pipeline))


def test_such_an_attribute_is_compared_where_it_is_assigned():
    cell = run_case(Case(Remembering, batch, backends=changing(torch.neg)), "backend-changed")
    assert {"attribute last", "attribute undeclared"} <= wrong_results(cell)


@pytest.mark.parametrize(("error", "wrong"), [(3e-7, set()), (1e-4, {"output"})])
def test_a_result_that_is_zero_but_for_rounding_may_be_off_by_a_rounded_mean(error, wrong):
    def normalised_mean(x):
        return nn.functional.batch_norm(x, None, None, training=True).mean(0)

    backends = changing(lambda mean: mean + error)
    case = Case(lambda: normalised_mean, lambda: (torch.randn(4096, 4),), backends=backends)
    assert wrong_results(run_case(case, "backend-changed")) == wrong


@pytest.mark.parametrize("change", [torch.zeros_like, torch.neg, lambda mean: mean * 1.01])
def test_a_result_that_is_as_small_by_its_inputs_may_not(change):
    def inputs():
        return (torch.randn(4096, 4) * 1e-6,)

    case = Case(lambda: lambda x: x.mean(0), inputs, backends=changing(change))
    assert wrong_results(run_case(case, "backend-changed")) == {"output"}


def other_kernel_when_compiled(x):
    if torch.compiler.is_compiling():
        return x * (torch.rand_like(x) < 0.5) * 2
    return nn.functional.dropout(x, 0.5)


def other_result_when_compiled(x):
    return nn.functional.dropout(x, 0.5) + torch.compiler.is_compiling()


def no_dropout_unless_compiled(x):
    return nn.functional.dropout(x, 0.5, training=torch.compiler.is_compiling())


@pytest.mark.parametrize(
    ("model", "change", "is_wrong"),
    [
        (other_kernel_when_compiled, torch.clone, False),
        (other_kernel_when_compiled, torch.neg, True),
        (other_result_when_compiled, torch.clone, True),
        (no_dropout_unless_compiled, torch.clone, True),
    ],
)
def test_a_compiled_model_may_draw_its_mask_with_another_kernel(model, change, is_wrong):
    cell = run_case(Case(lambda: model, batch, backends=changing(change)), "backend-changed")
    assert ("output" in wrong_results(cell)) is is_wrong
