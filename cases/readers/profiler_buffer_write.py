"""In training, the profiler maps the write to a buffer to its line."""

import torch
from _profiled import ENRICHED, PROFILER, find_misplaced

from conformance import Probe


class Remembers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.nn.Buffer(torch.zeros(3))

    def forward(self, x):
        self.last.copy_(x.detach())
        return x.sin()


def profile():
    model, x = Remembers(), torch.randn(3, requires_grad=True).clone()
    return find_misplaced(model, torch.compile(model, backend="aot_eager"), x)


case = Probe(run=profile, expected={}, requires=PROFILER, config=ENRICHED)
