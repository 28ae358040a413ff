"""Where nothing is run, a `val` is judged by what the node's op gives on its inputs' `val`."""

import pytest
import torch
from watching import Net, aten, example, in_own_process

from conformance import watch


def replace_division(module, value_of):
    """Divide by a new constant in place of 4. `value_of` gives the `val` of both new nodes."""
    graph = module.graph
    (old,) = graph.find_nodes(op="call_function", target=aten.div.Tensor)
    module.register_buffer("divisor", torch.full_like(example()[0], 4))
    with graph.inserting_before(old):
        divisor = graph.get_attr("divisor")
        new = graph.call_function(aten.div.Tensor, (old.args[0], divisor))
    origin = {key: value for key, value in old.meta.items() if key not in ("val", "tensor_meta")}
    for node, value in zip((divisor, new), value_of(old.meta["val"]), strict=True):
        node.meta = origin | ({} if value is None else {"val": value})
    old.replace_all_uses_with(new)
    graph.erase_node(old)
    module.recompile()


def judge(step, dynamic=False):
    shapes = ({0: torch.export.Dim.DYNAMIC},) if dynamic else None
    with watch(check=False) as watched:
        module = torch.export.export(Net(), (example(),), dynamic_shapes=shapes).module()
        step(module)
        module(example())
    return {(f.kind, f.node) for f in watched.new if f.check == "value_meta"}


@pytest.mark.parametrize(
    ("value_of", "found"),
    [
        (lambda val: (val[0].clone(), val), set()),
        (lambda val: (None, val), {("missing", "divisor")}),
        (lambda val: (None, None), {("missing", "divisor"), ("missing", "div_tensor")}),
        (lambda val: (val[0].clone(), val.double()), {("wrong", "div_tensor")}),
        (lambda val: (val[0].clone(), val[0]), {("wrong", "div_tensor")}),
    ],
)
@in_own_process
def test_a_new_node_needs_the_val_that_it_computes(value_of, found):
    assert judge(lambda module: replace_division(module, value_of), dynamic=True) == found


@in_own_process
def test_a_node_that_is_given_another_op_needs_another_val():
    def sum_up(module):
        (sine,) = module.graph.find_nodes(op="call_function", target=aten.sin.default)
        sine.target = aten.sum.default
        module.recompile()

    assert judge(sum_up) == {("wrong", "sin")}


@in_own_process
def test_an_op_under_autocast_may_have_another_dtype_than_its_inputs():
    def swap_inputs(module):
        (linear,) = module.graph.find_nodes(op="call_function", target=aten.linear.default)
        linear.target = aten.matmul.default
        module.recompile()

    with torch.autocast(example().device.type):
        assert judge(swap_inputs) == set()


@pytest.mark.parametrize("is_stale", [False, True])
@in_own_process
def test_the_call_of_a_partition_has_the_val_that_the_partition_returns(is_stale):
    from torch.fx.passes.utils.fuser_utils import fuse_by_partitions

    def fuse(module):
        (sine,) = module.graph.find_nodes(op="call_function", target=aten.sin.default)
        fuse_by_partitions(module, [{sine: None}])
        if is_stale:
            call = module.graph.find_nodes(op="call_module", target="fused_0")[0]
            call.meta["val"] = call.meta["val"].double()
        module.recompile()

    assert judge(fuse) == ({("wrong", "fused_0")} if is_stale else set())


@in_own_process
def test_a_custom_op_with_no_metadata_at_all_lacks_its_val():
    @torch.library.custom_op("watched::sine", mutates_args=())
    def sine(x: torch.Tensor) -> torch.Tensor:
        return x.sin()

    def lower(module):
        (old,) = module.graph.find_nodes(op="call_function", target=aten.sin.default)
        with module.graph.inserting_before(old):
            new = module.graph.call_function(torch.ops.watched.sine.default, old.args)
        old.replace_all_uses_with(new)
        module.graph.erase_node(old)
        module.recompile()

    assert judge(lower) == {("missing", "sine_default")}
