"""A report counts the nodes that needed a leniency, and no others."""

import pytest
from hand_built import call, eager_run, first_stage, later_stage, line
from msgspec.structs import replace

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
