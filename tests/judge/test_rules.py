"""Each rule fails on the fault that it is for: once, at the right stage, with the true value."""

import pytest
import torch
from support import run_case
from torch._functorch._aot_autograd.descriptors import GradAOTOutput, ParamAOTInput
from torch.fx.traceback import NodeSource, annotate

from conformance import Case


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(3, 3)
        self.second = torch.nn.Linear(3, 3)

    def forward(self, x):
        with annotate({"stage": 1}):
            y = self.first(x)
            y = y.sin()
        y = self.second(y)
        return y.tanh()


def inputs():
    return (torch.randn(4, 3),)


def named(module, name):
    return next(node for node in module.graph.nodes if node.name == name)


def findings_of(edit, stage="joint", pipeline="aot_joint"):
    cell = run_case(Case(Model, inputs, pipelines=[pipeline], passes={stage: [edit]}), pipeline)
    assert cell.reason is None
    assert {finding.stage for finding in cell.unexplained} <= {"pass:edit"}
    return [(f.check, f.kind, f.node, f.expected, f.actual) for f in cell.unexplained]


def setting(name, key, value):
    def edit(module):
        meta = named(module, name).meta
        meta[key] = value(module) if callable(value) else value

    return edit


def copying(name, key, donor):
    return setting(name, key, lambda module: named(module, donor).meta[key])


@pytest.mark.parametrize("pipeline", ["dynamo", "export_strict", "export_nonstrict", "aot_joint"])
def test_a_clean_model_has_every_node_tied_and_no_finding(pipeline):
    cell = run_case(Case(Model, inputs), pipeline)
    assert cell.status == "passed"
    assert all(
        coverage.tied >= 4 and not coverage.by_line + coverage.unjudged
        for coverage in cell.coverage
    )


FIRST, SECOND = ["first (Linear)"], ["second (Linear)"]
JOINT_FAULTS = [
    (setting("sin", "custom", {}), ("annotations", "missing", "sin", {"stage": 1}, {})),
    (
        setting("sin", "custom", {"stage": True}),
        ("annotations", "wrong", "sin", {"stage": 1}, {"stage": True}),
    ),
    (copying("tanh", "custom", "sin"), ("annotations", "leaked", "tanh", {}, {"stage": 1})),
    (setting("cos", "custom", {}), ("annotations", "missing", "cos", {"stage": 1}, {})),
    (setting("sin", "stack_trace", None), ("stack_trace", "missing", "sin", "y = y.sin()", None)),
    (
        copying("sin", "stack_trace", "tanh"),
        ("stack_trace", "wrong", "sin", "y = y.sin()", "return y.tanh()"),
    ),
    (
        copying("addmm", "nn_module_stack", "addmm_1"),
        ("module_stack", "wrong", "addmm", FIRST, SECOND),
    ),
    (copying("sin", "nn_module_stack", "addmm"), ("module_stack", "leaked", "sin", [], FIRST)),
    (setting("mm", "fwd_nn_module_stack", None), ("module_stack", "missing", "mm", SECOND, [])),
    (copying("sin", "source_fn_stack", "tanh"), ("source_fn", "wrong", "sin", "sin", "tanh")),
    (setting("cos", "fwd_source_fn_stack", None), ("source_fn", "missing", "cos", "sin", None)),
    (
        copying("cos", "seq_nr", "tanh"),
        (
            "autograd_pairing",
            "wrong",
            "cos",
            "paired with torch.sin",
            "paired with aten.tanh.default",
        ),
    ),
    (
        setting("sin", "from_node", lambda module: [NodeSource(named(module, "tanh"))]),
        ("provenance", "wrong", "sin", "a node of sin", ["tanh", "create tanh by"]),
    ),
    (
        setting("primals_1", "desc", ParamAOTInput("second.weight")),
        ("descriptors", "wrong", "primals_1", "parameter first.weight", "parameter second.weight"),
    ),
]


@pytest.mark.parametrize(("edit", "expected"), JOINT_FAULTS, ids=[f[1][0] for f in JOINT_FAULTS])
def test_a_fault_in_the_joint_graph_is_the_only_finding(edit, expected):
    [found] = findings_of(edit)
    if expected[0] == "provenance":  # the chain goes on to name torch's own interpreter
        found = (*found[:4], [entry.partition(" Interp")[0] for entry in found[4]])
    assert found == expected


def test_swapped_gradient_descriptors_are_told_by_their_values():
    def edit(module):
        output = module.graph.output_node()
        output.meta["desc"] = list(output.meta["desc"])
        output.meta["desc"][1] = GradAOTOutput(ParamAOTInput("second.weight"))

    wanted = ("gradient of parameter first.weight", "gradient of parameter second.weight")
    assert findings_of(edit) == [("descriptors", "wrong", "output", *wanted)]


def test_a_wrong_shape_in_the_declared_value():
    def edit(module):
        meta = named(module, "y_1").meta
        meta["example_value"] = meta["example_value"][0]

    assert findings_of(edit, "captured", "dynamo") == [
        ("value_meta", "wrong", "y_1", "float32[4, 3] on cpu", "float32[3] on cpu")
    ]


def test_static_marks_on_the_wrong_inputs():
    def edit(module):
        weight, _, x, *_ = module.graph.nodes
        weight.meta["tensor_dict"], x.meta["tensor_dict"] = {}, weight.meta["tensor_dict"]

    assert [
        (check, kind, wanted)
        for check, kind, _, wanted, _ in findings_of(edit, "captured", "dynamo")
    ] == [
        ("static_inputs", "missing", "parameter first.weight is static"),
        ("static_inputs", "leaked", "input 0 is not static"),
    ]


def test_a_loss_before_tracing_is_not_repeated_on_the_nodes_that_inherit_it():
    assert findings_of(setting("y", "custom", {}), "captured") == [
        ("annotations", "missing", "y", {"stage": 1}, {})
    ]


def test_a_second_loss_on_the_same_call_is_still_reported():
    def first(module):
        del named(module, "t").meta["custom"]

    def second(module):
        del named(module, "addmm").meta["custom"]

    cell = run_case(Case(Model, inputs, passes={"joint": [first, second]}), "aot_joint")
    assert [(f.stage, f.node) for f in cell.findings] == [
        ("pass:first", "t"),
        ("pass:second", "addmm"),
    ]


def test_all_the_metadata_of_a_twin_layer_is_caught():
    def edit(module):
        named(module, "addmm").meta = dict(named(module, "addmm_1").meta)

    checks = {check for check, _, node, _, _ in findings_of(edit) if node == "addmm"}
    # With the twin's `seq_nr`, its backward nodes have no partner.
    assert checks == {
        "annotations",
        "stack_trace",
        "module_stack",
        "provenance",
        "autograd_pairing",
    }


class Branches(torch.nn.Module):
    def forward(self, x):
        with annotate({"stage": 1}):
            return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))


def test_subgraphs_are_judged_and_an_untaken_branch_is_counted():
    def edit(module):
        del named(module.cond_true_0, "sin").meta["custom"]

    positive = lambda: (torch.rand(3),)  # noqa: E731
    cell = run_case(Case(Branches, positive, passes={"captured": [edit]}), "dynamo")
    assert [(f.check, f.op, f.traits) for f in cell.findings] == [
        ("annotations", "Tensor.sin", ("forward", "in:cond"))
    ]


class AsksWhetherCompiling(torch.nn.Module):
    def forward(self, x):
        if torch.compiler.is_compiling():
            x = x * 2
        return x.sin()


def test_code_that_only_runs_compiled_is_witnessed_but_results_stay_eagers():
    cell = run_case(Case(AsksWhetherCompiling, inputs), "dynamo")
    assert [finding.check for finding in cell.findings] == ["outputs"]
    assert cell.coverage[0].tied == 2


def test_a_fused_node_that_lost_fields_is_still_blamed_on_its_own_line():
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.act = torch.nn.Tanh()

        def forward(self, x):
            y = x.sin()
            with annotate({"stage": 1}):
                return self.act(y)

    def edit(module):
        sin, tanh = named(module, "sin"), named(module, "tanh")
        tanh.target, tanh.args = sin_tanh, sin.args
        tanh.meta = {key: tanh.meta[key] for key in ("val", "stack_trace")}
        module.graph.erase_node(sin)

    def sin_tanh(x):
        return x.sin().tanh()

    case = Case(Scaled, inputs, pipelines=["export_strict"], passes={"decomposed": [edit]})
    found = {(f.kind, f.source) for f in run_case(case, "export_strict").findings}
    assert found == {("missing", "return self.act(y)")}


def test_a_model_that_is_one_of_torchs_own_modules_is_a_true_source():
    def inputs():
        return (torch.randn(3, 2, 4),)

    cell = run_case(Case(lambda: torch.nn.TransformerEncoderLayer(4, 2, 8), inputs), "dynamo")
    assert cell.status == "passed"


@torch.library.custom_op("rules_test::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


def cube_backward(ctx, gradient):
    return gradient * 3 * ctx.saved_tensors[0] ** 2


cube.register_fake(torch.empty_like)
cube.register_autograd(
    cube_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


def test_a_custom_ops_backward_may_have_its_forward_line_and_no_other():
    class Cubed(torch.nn.Module):
        def forward(self, x):
            y = cube(x)
            return y.cos()

    def edit(module):
        named(module, "pow_1").meta["stack_trace"] = named(module, "cos").meta["stack_trace"]

    case = Case(Cubed, lambda: (torch.randn(4, 3, requires_grad=True),), passes={"joint": [edit]})
    (finding,) = run_case(case, "aot_joint").unexplained
    assert (finding.stage, finding.check, finding.node) == ("pass:edit", "stack_trace", "pow_1")
    assert finding.actual == "return y.cos()"


def test_a_merged_zero_may_come_from_a_relu_that_masks_nothing():
    def model(x):
        positive = x.exp()
        chosen = torch.where(positive > 0, positive, positive)
        return chosen.relu()

    case = Case(lambda: model, lambda: (torch.randn(4, 4, requires_grad=True),))
    cell = run_case(case, "inductor")
    assert (cell.reason, list(cell.unexplained)) == (None, [])


class NextWidth(torch.nn.Module):
    def forward(self, x):
        return x.shape[1] + 1


@pytest.mark.parametrize("pipeline", ["dynamo", "export_nonstrict"])
def test_a_last_line_that_runs_no_op_is_judged_by_line(pipeline):
    shapes = {"x": {1: torch.export.Dim("width")}}
    cell = run_case(Case(NextWidth, lambda: (torch.randn(3, 2),), dynamic_shapes=shapes), pipeline)
    assert (cell.reason, cell.findings) == (None, ())
    assert "`return x.shape[1] + 1`" in cell.snapshot
