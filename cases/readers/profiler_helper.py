"""The profiler maps an op of an exported model to its line in a helper of `forward`."""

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
    return find_misplaced(model, torch.export.export(model, (x,)).module(), x)


case = Probe(run=profile, expected={}, requires=PROFILER, config=ENRICHED)
