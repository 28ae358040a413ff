"""`detect_fake_mode` finds one fake mode on a graph that was traced on real tensors."""

from _traced import detect_mode

from conformance import Probe

case = Probe(run=lambda: detect_mode("real"), expected="FakeTensorMode")
