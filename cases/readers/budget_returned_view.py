"""A memory budget covers a returned view of a tensor that was written in place."""

from _compiled import BUDGET, COMPILES, NO_CACHES, compile_with_budget

from conformance import Probe


def take_top(x):
    y = x + 1
    y.relu_()
    return y[:1]


case = Probe(
    run=lambda: compile_with_budget(take_top), expected=COMPILES, requires=BUDGET, config=NO_CACHES
)
