"""A probe that gives another answer than the one expected."""

from conformance import Probe

case = Probe(run=lambda: 41, expected=42)
