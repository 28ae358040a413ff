"""Code that is unusual and right raises no alarm, and is still checked."""

import pytest
import torch
from support import run_case
from torch import nn

from conformance import Case, audit
from conformance.eager.distance import measure_distance
from conformance.judge.fields.module_stack import dotted_path


class Assigns(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(3, 4)

    def forward(self, x):
        self.last = x.sin()
        return x.cos()


class Transposes(nn.Module):
    def forward(self, x):
        return x @ x.T


class Box:
    def __init__(self, tensor):
        self.tensor = tensor


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.LSTM(4, 4), nn.Linear(4, 2)])

    def forward(self, x):
        return self.layers[1](self.layers[0](x)[0])


def deep():
    model = nn.Linear(4, 4)
    for _ in range(40):
        model = nn.Sequential(model)
    return model


@pytest.mark.parametrize(
    "model", [Assigns, Transposes, deep, lambda: nn.Sequential(nn.LazyLinear(2))]
)
def test_it_passes(model):
    result = audit(model(), (torch.randn(3, 4),), pipelines=["dynamo", "export_strict"])
    coverages = [each for cell in result.report.cells for each in cell.coverage]
    assert coverages
    assert all(each.tied and not each.unjudged for each in coverages)


@pytest.mark.parametrize(
    ("model", "pipeline", "reason"),
    [
        (Recurrent(), "dynamo", "RNN, GRU, or LSTM"),
        (lambda x: Box(x.sin()), "export_nonstrict", "not a known type"),
    ],
)
def test_what_torch_declines_is_unsupported(model, pipeline, reason):
    (cell,) = audit(model, (torch.randn(3, 4),), pipelines=[pipeline], check=False).report.cells
    assert cell.status == "unsupported"
    assert reason in cell.reason


@pytest.mark.parametrize(
    ("expression", "path"),
    [
        ("L['self'].heads._modules['head[0]']", "heads.head[0]"),
        ("L['fn'].0.__dict__['_modules']['base']", "0.base"),
        ("getattr(L['self'].blocks, '1').norm", "blocks.1.norm"),
        ("heads._modules['a']", "heads._modules['a']"),  # export promises a plain path
    ],
)
def test_dynamos_expressions_are_read_as_paths(expression, path):
    assert dotted_path(expression) == path


def cancels(x):
    y = x * 1.01
    return (y - x * 0.96) * 100


def in_float32(scale):
    def rewrite(module):
        graph = module.graph
        (x,), output = graph.find_nodes(op="placeholder"), graph.output_node()
        with graph.inserting_after(x):
            wide = graph.call_method("float", (x,))
        x.replace_all_uses_with(wide, lambda user: user is not wide)
        with graph.inserting_before(output):
            scaled = graph.call_method("mul", (output.args[0][0], scale))
            output.args = ((graph.call_method("bfloat16", (scaled,)),),)

    return rewrite


@pytest.mark.parametrize(("scale", "is_wrong"), [(1, False), (1.3, True)])
def test_half_precision_is_measured_against_float64(scale, is_wrong):
    passes = {"captured": [in_float32(scale)]}
    case = Case(lambda: cancels, lambda: (torch.randn(256).bfloat16(),), passes=passes)
    cell = run_case(case, "dynamo")
    assert len(cell.stages) == 2
    assert any(each.check == "outputs" for each in cell.findings) == is_wrong


def test_a_model_that_dynamo_compiles_anew_in_each_stage_stays_tied():
    def model():
        return nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)))

    case = Case(model, lambda: (torch.randn(3, 4),), stop_after=["post_grad"])
    cell = run_case(case, "inductor")
    assert not cell.status.is_bad
    assert [(each.stage, each.unjudged) for each in cell.coverage] == [
        ("pre_grad", 0),
        ("post_grad", 0),
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.Tensor.__rdiv__(x, 2),
        lambda x: nn.functional.threshold(x, 0.1, 2.0),
        lambda x: nn.functional.max_pool1d(x, 2, return_indices=True),
        lambda x: nn.functional.triplet_margin_with_distance_loss(x, x + 1, x + 2),
        lambda x: nn.functional.dropout(x, training=False),
        lambda x: torch.linalg.eigvals(x @ x.T),
    ],
)
def test_a_function_of_torch_that_a_tracer_sees_otherwise(function):
    case = Case(lambda: function, lambda: (torch.randn(3, 4, requires_grad=True),))
    cell = run_case(case, "aot_joint")
    assert not cell.status.is_bad
    assert cell.coverage[0].tied


def test_only_what_the_call_ran_may_be_its_source_function():
    def claim_tanh(module):
        (node,) = module.graph.find_nodes(op="call_method", target="reciprocal")
        node.meta["source_fn_stack"] = [("tanh", torch.tanh)]

    passes = {"captured": [claim_tanh]}
    case = Case(
        lambda: lambda x: torch.Tensor.__rdiv__(x, 2), lambda: (torch.randn(3),), passes=passes
    )
    found = [(each.check, each.actual) for each in run_case(case, "dynamo").findings]
    assert found == [("source_fn", "tanh")]


def test_a_model_whose_calls_have_nothing_to_do_needs_no_node():
    case = Case(lambda: lambda x: x.contiguous(), lambda: (torch.randn(3),))
    assert not run_case(case, "export_nonstrict").findings


def test_half_complex_results_are_compared():
    ones = torch.ones(2, dtype=torch.complex32)
    other = torch.tensor([1, 2], dtype=torch.complex32)
    assert measure_distance(ones, ones).is_within(0)
    assert measure_distance(ones, other).worst == ("(1+0j) at [1]", "(2+0j) at [1]")


def test_an_error_that_only_plain_eager_shows_is_the_models():
    def vectors(x):
        return torch.linalg.eig(x)[1]

    inputs = (torch.tensor([[0.0, -1.0], [2.0, 0.0]], requires_grad=True),)
    (cell,) = audit(vectors, inputs, pipelines=["dynamo"], check=False).report.cells
    assert "the model fails in eager" in cell.reason
    assert not cell.findings


def test_a_value_that_inductor_computes_anew_keeps_its_culprit():
    def shift(x):
        shifted = x.new_zeros(2, 4, dtype=torch.int64)
        shifted[:, 1:] = x.long()[:, :-1].clone()
        return x * shifted

    inputs = lambda: (torch.randn(2, 4, requires_grad=True),)  # noqa: E731
    cell = run_case(Case(lambda: shift, inputs, stop_after=["post_grad"]), "inductor")
    culprits = {each.culprit.function for each in cell.findings if each.check == "value_meta"}
    assert culprits == {"aten.copy.default"}


def test_the_backward_of_a_removed_op_is_not_paired_with_the_next_call():
    def attends(x, mask):
        key = torch.cat([x * 2, x[..., 4:]], dim=-1)  # Inductor removes it, as one part is empty
        return nn.functional.scaled_dot_product_attention(x, key, x, mask)

    def inputs():
        return torch.randn(1, 2, 3, 4, requires_grad=True), torch.ones(3, 3).tril().bool()

    cell = run_case(Case(lambda: attends, inputs, stop_after=["post_grad"]), "inductor")
    assert not cell.status.is_bad
    assert cell.coverage[-1].fields["autograd_pairing"].unjudged


def test_a_factory_that_turns_the_graph_cache_on():
    def build():
        torch._inductor.config.fx_graph_cache = True
        return torch.nn.Tanh(), (torch.ones(3),)

    for _ in ("cold", "warm"):
        assert audit(build, pipelines=["inductor"]).report.cells[0].stages[-1].kernels


def test_a_write_is_tied_through_a_view_that_was_made_out_of_sight_too():
    def symmetric():
        half = torch.randn(3, 3)
        return lambda x: torch.linalg.eigh(x), ((half + half.T).requires_grad_(),)

    result = audit(symmetric, pipelines=["inductor"], stop_after=["post_grad"])
    assert not any(each.unjudged for each in result.report.cells[0].coverage)


def test_what_follows_from_a_saved_tensors_new_layout_is_known_with_it():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Hardswish(), nn.Conv2d(8, 8, 3))
    options = {"pipelines": ["inductor"], "dynamic": True, "stop_after": ["post_grad"]}
    stale = audit(model, (torch.randn(2, 3, 9, 9),), **options).known
    assert {each.known for each in stale if each.op == "aten.le.Scalar"} == {
        "saved-input-keeps-old-tensor-meta"
    }
