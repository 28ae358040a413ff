"""A memory budget covers a scaled softmax, which Inductor rewrites."""

from _compiled import BUDGET, COMPILES, NO_CACHES, compile_with_budget

from conformance import Probe


def weigh(x):
    return (x / 8).softmax(-1)


case = Probe(
    run=lambda: compile_with_budget(weigh), expected=COMPILES, requires=BUDGET, config=NO_CACHES
)
