"""A report counts the nodes that needed a leniency, and no others."""

from functools import partial

import pytest
import torch
from hand_built import call, eager_run, first_stage, later_stage, line
from msgspec.structs import replace
from support import run_case
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from conformance import Case
from conformance.data.trace import Trace
from conformance.judge.checking import check_trace
from conformance.judge.leniencies import Leniency


def count(eager, *stages):
    """Return each stage's counts, by the rule for lines, which no node may break."""
    stages = tuple(replace(stage, supplies=("stack_trace",)) for stage in stages)
    checked = check_trace(Trace("dynamo", eager.witness, stages), Case(list, tuple))
    assert checked.findings == ()
    return [coverage.leniencies for coverage in checked.coverage]


@pytest.mark.parametrize(("claimed", "counts"), [(0, {}), (1, {Leniency.DROPPED_TWIN: 1})])
def test_an_origin_that_was_not_observed_counts_only_where_the_node_needs_it(claimed, counts):
    first = first_stage(call("sin", 1, id=1, frames=line(claimed)))
    later = later_stage(call("sin", 1, id=2, parents=[1], frames=line(claimed)))
    assert count(eager_run(("sin", 1), ("sin", 1)), first, later) == [counts, counts]


def test_a_fused_node_counts_and_its_parents_do_not():
    first = first_stage(call("sin", 1, id=1, frames=line(0)), call("cos", 2, id=2, frames=line(1)))
    later = later_stage(call("fused", 2, id=3, parents=[1, 2], frames=line(1)))
    assert count(eager_run(("sin", 1), ("cos", 2)), first, later) == [{}, {Leniency.ANY_ORIGIN: 1}]


def test_a_node_with_an_observed_origin_does_not_count_for_a_placed_parent():
    first = first_stage(
        call("sin", 1, id=1, frames=line(0)), call("sym_size", id=2, frames=line(0))
    )
    later = later_stage(call("fused", 1, id=3, parents=[1, 2], frames=line(0)))
    assert count(eager_run(("sin", 1)), first, later) == [{Leniency.PLACED: 1}, {}]


# Real programs, for leniencies that no case of the suite needs.


@torch.compiler.allow_in_graph
def sin_cos(x):
    sine = x.sin()
    return sine.cos()


class CallsWholeFunction(torch.nn.Module):
    def forward(self, x):
        return sin_cos(x) + 1


def test_one_node_for_a_whole_function_has_the_callers_line():
    cell = run_case(Case(CallsWholeFunction, lambda: (torch.randn(3),)), "dynamo")
    assert cell.findings == ()
    assert cell.coverage[0].leniencies == {Leniency.PLACED_TOO: 1}


def test_a_pass_may_give_a_clone_the_val_of_its_input():
    def add_clone(module):
        (sin,) = module.graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default)
        with module.graph.inserting_after(sin):
            clone = module.graph.call_function(torch.ops.aten.clone.default, (sin,))
        clone.meta = dict(sin.meta)
        sin.replace_all_uses_with(clone, lambda user: user is not clone)

    options = {"passes": {"captured": [add_clone]}, "stop_after": ["captured"]}
    case = Case(CallsWholeFunction, lambda: (torch.randn(3),), **options)
    cell = run_case(case, "export_nonstrict")
    assert cell.unexplained == ()
    assert cell.coverage[-1].fields["fake_value"].exempt == {Leniency.COPIED_VAL: 1}


def test_a_selective_checkpoint_may_begin_with_a_detach():
    """torch 2.11 asks no policy about a `detach`, and so gives its `alias` no `recompute`."""
    context_fn = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])

    def model(x):
        return checkpoint(
            lambda x: x.detach() @ x.tanh(), x, use_reentrant=False, context_fn=context_fn
        )

    case = Case(lambda: model, lambda: (torch.randn(3, 3, requires_grad=True),))
    cell = run_case(case, "aot_joint")
    tally = cell.coverage[1].fields["checkpoint_marks"]
    assert cell.unexplained == () and tally.correct
    assert tally.exempt.keys() <= {Leniency.CHECKPOINTED_ALIAS}
