"""The profiler maps each op of a compiled model to the line on which eager runs it."""

import torch
from _profiled import ENRICHED, PROFILER, find_misplaced

from conformance import Probe


class Waves(torch.nn.Module):
    def forward(self, x):
        y = self.rise(x)
        return y.cos()

    def rise(self, x):
        return x.sin()


def profile():
    model, x = Waves(), torch.randn(3)
    return find_misplaced(model, torch.compile(model, backend="aot_eager"), x)


case = Probe(run=profile, expected={}, requires=PROFILER, config=ENRICHED)
