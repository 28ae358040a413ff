"""Inductor's bucketing finds both gradients of a weight that a module uses twice."""

import torch
from _compiled import BUCKETS, NO_CACHES, bucket_by_module
from _eager import AS_EAGER

from conformance import Probe


class Twice(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(8, 8))

    def forward(self, x):
        return (x.view(-1, 8) @ self.weight).tanh() @ self.weight


case = Probe(
    run=lambda: bucket_by_module(Twice()), expected=AS_EAGER, requires=BUCKETS, config=NO_CACHES
)
