"""`unflatten` leaves a `no_grad` block in the submodule that runs it."""

from _exported import PART_AS_EAGER, Frozen, unflatten

from conformance import Probe

case = Probe(run=lambda: unflatten(Frozen(), "block", strict=True), expected=PART_AS_EAGER)
