"""`keep_metadata`, against values written by hand and against torch's own readers."""

import io
import operator
import subprocess
import sys

import pytest
import torch
from passes import (
    PASSES,
    Attention,
    aten,
    attention,
    by_pattern,
    exported,
    find,
    fuse_projections,
    replace,
    widen,
)
from torch import fx
from torch._dynamo.functional_export import dynamo_graph_capture_for_export
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx.passes.shape_prop import ShapeProp
from torch.fx.traceback import annotate
from watching import in_own_process

from conformance import InputError, audit, keep_metadata


def annotation(node):
    return {key: value for key, value in node.meta["custom"].items() if key[0] != "_"}


def describe(node):
    value, line = node.meta["val"], node.meta["stack_trace"].strip().splitlines()[-1].strip()
    modules = [path for path, _ in node.meta["nn_module_stack"].values() if path]
    return annotation(node), modules, line, f"{value.dtype}{list(value.shape)}"


def replaced_by(node):
    return [source.name for source in node.meta["from_node"] if source.pass_name != ""]


def test_a_fusion_has_one_origin_for_each_node_and_names_all_that_it_replaces():
    program = exported()
    keep_metadata(fuse_projections)(program.graph_module)
    (fused,), (first, second) = find(program, aten.linear.default), find(program, operator.getitem)
    assert (annotation(fused), replaced_by(fused)) == ({"pp_stage": 0}, ["linear", "linear_1"])
    assert fused.meta["val"].shape == fused.meta["tensor_meta"].shape == (4, 16)
    assert describe(second)[:2] == ({"pp_stage": 1}, ["k"]) and replaced_by(first) == ["linear"]
    assert (second.meta["val"].stride(), second.meta["val"].storage_offset()) == ((16, 1), 8)
    (transposed,) = find(program, aten.t.default)  # an old view, of a new base
    assert transposed.meta["val"].stride() == (1, 16)
    assert transposed.meta["val"].untyped_storage() is fused.meta["val"].untyped_storage()


def test_inserted_casts_take_a_neighbours_origin_and_what_follows_them_a_new_value():
    program = exported()
    keep_metadata(widen)(program.graph_module)
    line = "return (q @ k).softmax(-1)"
    wide, narrow = find(program, aten._to_copy.default)
    assert describe(wide) == ({"pp_stage": 1}, [], line, "torch.float64[4, 4]")
    assert describe(narrow) == ({"pp_stage": 1}, [], line, "torch.float32[4, 4]")
    assert describe(narrow.args[0])[-1] == "torch.float64[4, 4]"
    assert "from_node" not in wide.meta


def test_what_the_pass_wrote_stays_and_decides_the_rest():
    def fuse(module):
        second = find(module, aten.linear.default)[1]
        fuse_projections(module)
        find(module, aten.linear.default)[0].meta |= {
            "nn_module_stack": second.meta["nn_module_stack"],
            "custom": {"mine": 1},
        }

    program = exported()
    keep_metadata(fuse)(program.graph_module)
    (fused,) = find(program, aten.linear.default)
    assert describe(fused)[:2] == ({"pp_stage": 1, "mine": 1}, ["k"])


def test_a_node_of_unknown_origin_is_named():
    def add_assertion(module):
        (last,) = find(module, aten.softmax.int)
        with module.graph.inserting_after(last):
            module.graph.call_function(aten._assert_async.default, (last,))

    with pytest.raises(
        InputError, match=r"cannot tell where the node %_assert_async.*add_assertion"
    ):
        keep_metadata(add_assertion)(exported().graph_module)


def test_symbols_keep_their_names_and_bindings():
    class Selects(torch.nn.Module):
        def forward(self, x):
            return x.sin().nonzero() / 4

    def rewrite(module):
        replace(
            module, aten.sin.default, lambda graph, x: graph.call_function(aten.tan.default, (x,))
        )
        replace(
            module,
            aten.nonzero.default,
            lambda graph, x: graph.call_function(aten.nonzero.default, (x,)),
        )

    shapes = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(Selects(), (torch.randn(4, 3),), dynamic_shapes=shapes)
    before = [str(node.meta.get("val")) for node in program.graph.nodes]
    keep_metadata(rewrite)(program.graph_module)
    assert [str(node.meta.get("val")) for node in program.graph.nodes] == before
    bound = {
        n.target: [*map(str, n.meta.get("unbacked_bindings", ()))] for n in program.graph.nodes
    }
    assert {target: names for target, names in bound.items() if names} == {
        aten.nonzero.default: ["u0"]
    }
    assert program.run_decompositions().module()(torch.ones(5, 3)).shape == (15, 2)


def test_a_graph_with_only_tensor_meta_gets_no_val():
    def halve(module):
        replace(
            module, "t", lambda graph, x: graph.call_method("half", (graph.call_method("t", (x,)),))
        )

    module = fx.symbolic_trace(lambda x: x.t().sin())
    ShapeProp(module).propagate(torch.randn(2, 3))
    keep_metadata(halve)(module)
    *_, last, _ = module.graph.nodes
    assert (last.meta["tensor_meta"].dtype, last.meta["tensor_meta"].shape) == (torch.half, (3, 2))
    assert not any("val" in node.meta for node in module.graph.nodes)


@in_own_process
def test_a_new_node_in_a_region_of_autocast_has_that_regions_dtype():
    def model(x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            y = torch.mm(x, x)
        return y, x + 1

    def backend(module, _inputs):
        rewrite(module)
        dtypes.extend(node.meta["example_value"].dtype for node in find(module, torch.matmul))
        return module

    @keep_metadata
    def rewrite(module):
        replace(module, torch.mm, lambda graph, *args: graph.call_function(torch.matmul, args))

    dtypes = []
    torch.compile(model, backend=backend)(torch.randn(2, 2))
    assert dtypes == [torch.bfloat16] and not torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize("name", PASSES)
def test_a_mended_pass_is_right_in_an_audit_and_its_program_loads_and_unflattens(name):
    passes = {"captured": [keep_metadata(PASSES[name])]}
    options = {"pipelines": ["export_strict"], "passes": passes, "stages": ["unflattened"]}
    result = audit(attention, check=False, **options)
    assert not [f for f in (*result.new, *result.known) if f.stage.startswith("pass:")], result
    assert not [f for f in result.new if f.check in ("capture", "outputs")], result


def test_only_the_mended_program_loads():
    def reload(pass_):
        program, file = exported(), io.BytesIO()
        pass_(program.graph_module)
        torch.export.save(program, file)
        return torch.export.load(io.BytesIO(file.getvalue()))

    with pytest.raises(Exception, match=r"."):
        reload(by_pattern)
    assert reload(keep_metadata(by_pattern)).module()(torch.randn(4, 8)).shape == (4, 4)


class Divides(CustomGraphPass):
    calls = 0

    def __call__(self, graph):
        self.calls += 1
        replace(
            graph, aten.div.Tensor, lambda g, x, by: g.call_function(aten.mul.Tensor, (x, 1 / by))
        )

    def uuid(self):
        return "divides"


@in_own_process
def test_the_memory_budget_compiles_only_with_the_mended_pass_of_inductors():
    budget = getattr(torch.autograd.graph, "region_activation_memory_budget", None)
    if budget is None:
        return

    def model(x):
        with budget(0.5), annotate({"pp_stage": 0}):
            return (x.sin() / 4).cos()

    def compile_with(pass_):
        torch.compiler.reset()
        options = {"joint_custom_post_pass": pass_, "fx_graph_cache": False}
        torch.compile(model, options=options)(torch.randn(4, requires_grad=True))

    with pytest.raises(Exception, match="Unannotated"):
        compile_with(Divides())
    mended = keep_metadata(original := Divides())
    compile_with(mended)
    assert isinstance(mended, CustomGraphPass) and (mended.uuid(), original.calls) == ("divides", 1)


def test_a_class_and_a_method_can_be_decorated():
    class Passes:
        @keep_metadata
        def run(self, module):
            by_pattern(module)

    for pass_ in (Passes().run, lambda module: keep_metadata(Divides)()(module.graph)):
        program = exported(Attention())
        pass_(program.graph_module)
        assert annotation(find(program, aten.mul.Tensor)[0]) == {"pp_stage": 0}


def test_it_imports_nothing_for_testing_or_reporting():
    script = (
        "import sys, torch, conformance\n"
        "conformance.keep_metadata(lambda m: None)(torch.fx.symbolic_trace(torch.nn.Tanh()))\n"
        "unwanted = ('pytest', 'rich', 'jinja2', 'conformance.report', 'conformance.run')\n"
        "print([name for name in sys.modules if name.startswith(unwanted)])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_value_gets_the_key_that_the_calls_have_where_the_inputs_have_both():
    def sine_to_cosine(module):
        (old,) = module.graph.find_nodes(op="call_function", target=torch.sin)
        with module.graph.inserting_after(old):
            old.replace_all_uses_with(module.graph.call_function(torch.cos, old.args))
        module.graph.erase_node(old)

    module = dynamo_graph_capture_for_export(lambda x: torch.sin(x) + 1)(torch.randn(3))
    keep_metadata(sine_to_cosine)(module)
    (new,) = module.graph.find_nodes(op="call_function", target=torch.cos)
    assert new.meta["example_value"].shape == (3,)
