"""`outputs`, `gradients`, `mutations`, `capture` and `expect` each fail when they should."""

import copy
import operator

import pytest
import torch
from support import run_case
from torch import fx
from torch.compiler import is_compiling

from conformance import Case, Kernel, Node, Probe, Rejects, Tolerance


def run(function, pipeline="dynamo", *, grad=False, **fields):
    case = Case(lambda: function, lambda: (torch.randn(4, 3, requires_grad=grad),), **fields)
    return run_case(case, pipeline, defects=())


def found(cell, check):
    return [finding for finding in cell.findings if finding.check == check]


def other_value(x):
    return x + (2 if is_compiling() else 1)


def other_dtype(x):
    return x.sin().to(torch.float64 if is_compiling() else torch.float32)


def other_container(x):
    return [x.sin()] if is_compiling() else (x.sin(),)


def fewer_outputs(x):
    return (x.sin(),) if is_compiling() else (x.sin(), x.cos())


def not_a_number(x):
    return x * (float("nan") if is_compiling() else 2.0)


def other_gradient(x):
    return x * x.detach() if is_compiling() else x * x


def no_gradient(x):
    return x.detach().sin() if is_compiling() else x.sin()


def lost_write(x):
    return x + 1 if is_compiling() else x.add_(1).clone()


def extra_write(x):
    return x.add_(1).clone() if is_compiling() else x + 1


def other_write(x):
    x.add_(2 if is_compiling() else 1)


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        if not is_compiling():
            self.calls.add_(1)
        return x.sin()


@pytest.mark.parametrize(
    ("function", "check", "kind", "about"),
    [
        (other_value, "outputs", "wrong", "output"),
        (other_dtype, "outputs", "wrong", "output"),
        (other_container, "outputs", "wrong", "output"),
        (fewer_outputs, "outputs", "missing", "output[1]"),
        (not_a_number, "outputs", "wrong", "output"),
        (other_gradient, "gradients", "wrong", "input 0"),
        (no_gradient, "gradients", "missing", "input 0"),
        (lost_write, "mutations", "missing", "args[0]"),
        (extra_write, "mutations", "leaked", "args[0]"),
        (other_write, "mutations", "wrong", "args[0]"),
    ],
)
def test_what_the_caller_sees_is_compared_with_eager(function, check, kind, about):
    cell = run(function, grad=check == "gradients")
    assert cell.status == "failed"
    seen = [f for f in cell.findings if f.check in ("outputs", "gradients", "mutations")]
    assert [(f.check, f.kind, f.stage, f.message) for f in seen] == [
        (check, kind, "captured", about)
    ]


def test_a_lost_write_to_a_buffer_fails():
    cell = run_case(Case(Counter, lambda: (torch.randn(3),)), "dynamo", defects=())
    assert [(f.kind, f.message) for f in found(cell, "mutations")] == [("missing", "buffer calls")]


def test_a_tolerance_is_the_cases_to_set():
    assert not found(run(other_value, tolerance=Tolerance(rtol=0, atol=1.5)), "outputs")


def add_to_sub(module):
    for node in module.graph.nodes:
        if node.target is torch.ops.aten.add.Tensor:
            node.target = torch.ops.aten.sub.Tensor
        elif node.target is operator.add:
            node.target = operator.sub


def shifted(x):
    return x.sin() + 1


@pytest.mark.parametrize(
    ("pipeline", "stage"),
    [
        ("dynamo", "captured"),
        ("export_strict", "decomposed"),
        ("aot_joint", "joint"),
        ("inductor", "post_grad"),
    ],
)
def test_a_pass_that_changes_the_result_is_blamed_once(pipeline, stage):
    cell = run(shifted, pipeline, passes={stage: [add_to_sub]})
    assert [finding.stage for finding in found(cell, "outputs")] == ["pass:add_to_sub"]


def test_a_pass_that_changes_nothing_is_an_error():
    cell = run(torch.sin, passes={"captured": [add_to_sub]})
    assert cell.status == "error"
    assert "pass:add_to_sub changed nothing" in cell.reason


def copied(module):
    return copy.deepcopy(module)


def rebuilt(module):
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    graph.output_node().meta = dict(module.graph.output_node().meta)
    return fx.GraphModule(module, graph)


@pytest.mark.parametrize("rebuild", [copied, rebuilt])
@pytest.mark.parametrize(
    ("pipeline", "stage"), [("export_strict", "decomposed"), ("aot_joint", "joint")]
)
def test_a_pass_that_builds_the_same_graph_anew_is_judged(rebuild, pipeline, stage):
    cell = run(shifted, pipeline, passes={stage: [rebuild]})
    assert (cell.status, cell.reason) == ("passed", None)


def reverse_module_stacks(module):
    for node in module.graph.nodes:
        if "nn_module_stack" in node.meta:
            node.meta["nn_module_stack"] = dict(reversed(node.meta["nn_module_stack"].items()))


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("pipeline", ["export_strict", "export_nonstrict"])
def test_a_module_stack_that_is_inside_out_fails(pipeline, depth):
    model = torch.nn.Tanh()
    for _ in range(depth):
        model = torch.nn.Sequential(model)
    cell = run(model, pipeline, passes={"decomposed": [reverse_module_stacks]})
    assert [finding.stage for finding in found(cell, "module_stack")] == [
        "pass:reverse_module_stacks"
    ]


def refuses(x):
    if is_compiling():
        raise LookupError("not while tracing")
    return x.sin()


@pytest.mark.parametrize(
    "rejects",
    [
        [],
        [Rejects("export_nonstrict", ValueError, "not while tracing")],
        [Rejects("export_nonstrict", LookupError, "another message")],
        [Rejects("export_strict", LookupError, "not while tracing")],
        [Rejects("export_nonstrict:reloaded", LookupError, "not while tracing")],
    ],
    ids=["none", "other type", "other message", "other pipeline", "other stage"],
)
def test_a_pipeline_that_raises_fails_unless_that_very_error_is_declared(rejects):
    cell = run(refuses, "export_nonstrict", rejects=rejects)
    assert [(f.check, f.kind, f.stage) for f in cell.findings] == [
        ("capture", "raised", "captured")
    ]
    assert "LookupError: not while tracing" in cell.findings[0].actual


def test_a_declared_rejection_passes_and_has_to_happen():
    rejects = [Rejects("export_nonstrict", LookupError, "not while")]
    assert run(refuses, "export_nonstrict", rejects=rejects).status == "passed"
    accepted = run(shifted, "export_nonstrict", rejects=rejects, stop_after=["captured"])
    assert [finding.kind for finding in found(accepted, "capture")] == ["accepted"]


def test_capturing_nothing_fails():
    hidden = torch.compiler.disable(shifted)
    cell = run(lambda x: hidden(x))
    assert [finding.kind for finding in found(cell, "capture")] == ["empty"]


def test_a_probe_fails_on_any_other_value():
    assert run_case(Probe(lambda: [1, 2], [1, 2]), "probe").status == "passed"
    assert run_case(Probe(lambda: [1, 2.0], [1, 2]), "probe").status == "failed"


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)

    def forward(self, x):
        with torch.fx.traceback.annotate({"stage": 0}):
            y = self.linear(x)
        return y.sin()


def sin(**fields):
    return Node("sin", stage="joint", **fields)


def weight(stage, **fields):
    return Node(holds="parameter linear.weight", stage=stage, **fields)


# By field: a true expectation, and a false one that differs only there.
FACTS = {
    "op": (sin(), Node("tanh", stage="joint")),
    "stage": (Node("linear", stage="captured"), Node("linear", stage="joint")),
    "source": (sin(source="y.sin()"), sin(source="self.linear")),
    "module": (sin(module=""), sin(module="linear")),
    "phase": (sin(phase="forward"), sin(phase="backward")),
    "graph": (sin(graph="joint"), sin(graph="forward")),
    "within": (sin(within=""), sin(within="cond")),
    "holds": (weight("joint"), Node(holds="parameter other.weight", stage="joint")),
    "count": (sin(count=1), sin(count=2)),
    "count of none": (Node("tanh", count=0), sin(count=0)),
    "annotations": (sin(annotations=[{}]), sin(annotations=[{"stage": 0}])),
    "annotation": (sin(annotation={}), Node("addmm", stage="joint", annotation={})),
    "annotation's types": (
        Node("addmm", stage="joint", annotation={"stage": 0}),
        Node("addmm", stage="joint", annotation={"stage": False}),
    ),
    "line": (sin(line="return y.sin()"), sin(line="y.sin()")),
    "modules": (sin(modules=[]), sin(modules=["linear"])),
    "source_fn": (sin(source_fn="sin"), sin(source_fn="cos")),
    "original_aten": (sin(original_aten="aten.sin"), sin(original_aten="aten.cos")),
    "backward_of": (
        Node("cos", stage="joint", backward_of="sin"),
        Node("cos", stage="joint", backward_of="addmm"),
    ),
    "provenance": (sin(provenance=["create sin"]), sin(provenance=["create cos"])),
    "static": (weight("captured", static=True), weight("captured", static=False)),
    "value": (
        Node("sin", stage="captured", value="float32[4, 2]"),
        Node("sin", stage="captured", value="float32[4, 3]"),
    ),
    "descriptor": (
        weight("joint", descriptor="parameter linear.weight"),
        weight("joint", descriptor="parameter linear.bias"),
    ),
}


@pytest.fixture(scope="module")
def broken_expectations():
    expect = [item for pair in FACTS.values() for item in pair]
    case = Case(Layer, lambda: (torch.randn(4, 3),), expect=expect, requires=["annotate"])
    cell = run_case(case, "aot_joint")
    if cell.status == "unsupported":
        pytest.skip(cell.reason)
    assert cell.status == "failed", cell.reason
    return {finding.message: finding for finding in cell.unexplained}


@pytest.mark.parametrize("field", FACTS)
def test_each_field_of_an_expectation_can_fail(broken_expectations, field):
    true, false = FACTS[field]
    assert broken_expectations.get(str(true)) is None
    assert broken_expectations[str(false)].check == "expect"


def test_a_kernel_expectation_can_fail():
    false = [
        Kernel(["sin"]),
        Kernel(["sin", "add"], kind="extern"),
        Kernel(["sin", "add"], graph="backward"),
    ]
    cell = run(shifted, "inductor", expect=[Kernel(["sin", "add"], kind="generated"), *false])
    assert [finding.message for finding in found(cell, "expect")] == list(map(str, false))


def test_an_expectation_for_a_stage_with_nothing_to_do_fails():
    cell = run(shifted, "aot_joint", expect=[Node("sin", stage="partitioned")])
    if cell.status == "unsupported":
        pytest.skip(cell.reason)
    assert [(f.kind, f.stage) for f in found(cell, "expect")] == [("unselected", "partitioned")]


def test_a_module_stack_whose_root_has_another_class_fails():
    def rename_root(module):
        (node,) = module.graph.find_nodes(op="call_function", target=torch.ops.aten.tanh.default)
        stack = node.meta["nn_module_stack"]
        node.meta["nn_module_stack"] = stack | {next(iter(stack)): ("", "models.Other")}

    case = Case(
        lambda: torch.nn.Sequential(torch.nn.Tanh()),
        lambda: (torch.randn(3),),
        passes={"captured": [rename_root]},
    )
    (finding,) = run_case(case, "export_nonstrict").unexplained
    assert (finding.check, finding.actual) == ("module_stack", ["the model (Other)"])
