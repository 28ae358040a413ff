"""A memory budget covers spelled-out attention, which Inductor fuses."""

from _compiled import BUDGET, COMPILES, NO_CACHES, compile_with_budget

from conformance import Probe


def attend(x):
    return (x @ (x * 2).transpose(-2, -1) / 2.0).softmax(-1) @ (x * 3)


case = Probe(
    run=lambda: compile_with_budget(attend), expected=COMPILES, requires=BUDGET, config=NO_CACHES
)
