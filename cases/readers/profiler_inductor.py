"""The profiler's mapper reads a trace that also holds a graph that Inductor compiled."""

import torch
from _profiled import ENRICHED, PROFILER, map_events

from conformance import Probe


def profile():
    try:
        map_events(torch.compile(lambda x: x @ x), torch.ones(2, 2))  # no kernel has to be built
    except UnboundLocalError as error:
        return f"raises {type(error).__name__}"
    return "reads it"


case = Probe(run=profile, expected="reads it", requires=PROFILER, config=ENRICHED)
