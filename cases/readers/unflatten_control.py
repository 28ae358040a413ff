"""A submodule of an unflattened program runs the ops of the original, with its result."""

from _exported import PART_AS_EAGER, make_block, unflatten

from conformance import Probe

case = Probe(run=lambda: unflatten(make_block(), "block", strict=True), expected=PART_AS_EAGER)
