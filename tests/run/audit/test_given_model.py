"""An audit runs the very model that it is given, and puts its state back between executions."""

import threading
from functools import partial

import pytest
import torch
from support import run_case
from torch import nn

from conformance import audit
from conformance.eager.instance import build
from conformance.eager.observations import digest, run_eagerly
from conformance.run.audit import auditor
from conformance.run.audit.model import AuditedModel


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.second = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        self.then = nn.Identity()

    def forward(self, x):
        return self.then(self.first(x))


def through_closure():
    model = Pair()
    model.then.forward = lambda x: model.second(x)
    return model


def through_method():
    model = Pair()
    model.then.forward = model.second.forward
    return model


def through_partial():
    model = Pair()
    model.then.forward = partial(lambda layer, x: layer(x), model.second)
    return model


def through_hook():
    model = Pair()
    model.first.register_forward_hook(lambda _module, _args, output: model.second(output))
    return model


def anew(make):
    return lambda: (make(), (torch.randn(3, 4),))


def same(make):
    made = anew(make)()
    return lambda: made


def case_of(builder, **options):
    return AuditedModel("model", builder, ["dynamo"], options).case()


def results_of_three_runs(builder):
    case = case_of(builder)
    runs = [run_eagerly(build(case, "cpu", None, 0)) for _ in range(3)]
    assert digest(runs[0]) == digest(runs[1]) == digest(runs[2])
    return runs[-1]


@pytest.mark.parametrize("builder", [anew, same])
@pytest.mark.parametrize("make", [through_closure, through_method, through_partial, through_hook])
def test_a_layer_that_is_called_indirectly_is_the_models_own(make, builder):
    results = results_of_three_runs(builder(make))
    assert results["gradients", "parameter second.0.weight"].tensor is not None
    assert results["mutations", "buffer second.1.num_batches_tracked"].tensor == 1


class Counter:
    __slots__ = ("calls",)

    def __init__(self):
        self.calls = 0


class Stateful(nn.Module):
    """Changes something of each kind, and its result depends on all of them."""

    def __init__(self):
        super().__init__()
        self.lazy, self.counter, self.seen = nn.LazyLinear(4), Counter(), []
        self.register_buffer("total", torch.zeros(3, 4))
        self.register_buffer("row", torch.zeros(2, 4)[0])
        self.weight = nn.Parameter(torch.randn(4))
        self.hidden = self.weight.exp()
        self.generator, self.lock = torch.Generator(), threading.Lock()
        with torch.inference_mode():
            self.table = torch.ones(4)
        count = 0

        def count_calls():
            nonlocal count
            count += 1
            return count

        self.count_calls = count_calls

    def forward(self, x):
        self.counter.calls += 1
        self.seen.append(x)
        y = self.lazy(x.mul_(2)) * self.hidden * self.table
        self.total += y
        self.row += y[0]
        self.previous = getattr(self, "previous", 0) + self.total + self.row
        noise = torch.rand(4, generator=self.generator)
        return self.previous * (self.counter.calls + len(self.seen) + self.count_calls()) + noise


def test_every_kind_of_state_is_put_back():
    assert results_of_three_runs(same(Stateful))["mutations", "buffer row"].changed


def test_a_shared_layer_in_a_new_model_is_put_back():
    shared = nn.BatchNorm1d(4)
    results = results_of_three_runs(anew(lambda: nn.Sequential(nn.Linear(4, 4), shared)))
    assert results["mutations", "buffer 1.num_batches_tracked"].tensor == 1


def test_a_builder_is_called_once_for_each_execution_and_once_more():
    built = []

    def builder():
        built.append(nn.Linear(4, 4))
        return built[-1], (torch.randn(3, 4),)

    results_of_three_runs(builder)
    assert [model.weight.grad is not None for model in built] == [False, True, True, True]


def test_a_parameters_hook_is_kept():
    model = nn.Linear(4, 4)
    model.bias.register_hook(torch.zeros_like)
    results = results_of_three_runs(same(lambda: model))
    assert not results["gradients", "parameter bias"].tensor.any()


@pytest.mark.parametrize("forks", [True, False])
def test_the_callers_model_is_audited_and_stays_unchanged(forks, monkeypatch):
    monkeypatch.setattr(auditor, "why_not_fork_caller", lambda: None if forks else "asked to")
    model = through_hook().share_memory()  # which a fork could write to

    def doubled(module, _inputs):
        return lambda *args: [result * 2 for result in module(*args)]

    result = audit(model, (torch.randn(3, 4),), backends=[doubled], check=False)
    wrong = {(found.check, found.message) for found in result.new if found.size}
    assert ("gradients", "parameter second.1.weight") in wrong
    assert "mutations" not in dict(wrong)
    assert model.second[1].num_batches_tracked == 0
    assert all(parameter.grad is None for parameter in model.parameters())


def wrong_results(cell):
    assert not cell.reason
    return {(found.stage, found.check) for found in cell.findings if found.size}


def test_a_flow_keeps_its_edits_and_is_compared_with_the_unedited_model():
    def lower(model, args):
        program = torch.export.export(model, args)
        yield "exported", program
        model.first.weight.data.mul_(2)
        yield "doubled", program
        model.first.weight.data.div_(2)
        yield "halved", program

    cell = run_case(case_of(same(Pair), flows=[lower]), "flow-lower")
    assert len(cell.stages) == 3
    assert wrong_results(cell) == {("doubled", "outputs")}


def test_a_pass_keeps_its_edit_of_a_layer_that_the_graph_shares_with_the_model():
    def steepen(module):
        module.get_submodule("1").negative_slope = 0.5
        module.graph.output_node().meta["steepened"] = True

    builder = same(lambda: nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU()))
    cell = run_case(case_of(builder, passes={"captured": [steepen]}), "symbolic")
    assert {stage for stage, _ in wrong_results(cell)} == {"pass:steepen"}


class Teacher(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        with torch.no_grad():
            target = self.linear(x).sin()
        return self.linear(x) - target


def test_a_program_is_decomposed_on_the_memory_that_it_was_exported_on():
    def lower(model, args):
        program = torch.export.export(model, args)
        yield "exported", program
        yield "lowered", program.run_decompositions()

    result = audit(Teacher(), (torch.randn(3, 4),), pipelines=["export_nonstrict"], flows=[lower])
    assert {found.known for found in result.known} == {"mode-wrapper-loses-metadata"}
