"""`detect_fake_mode` finds the one fake mode of a graph that was traced on fake tensors."""

from _traced import detect_mode

from conformance import Probe

case = Probe(run=lambda: detect_mode("fake"), expected="FakeTensorMode")
