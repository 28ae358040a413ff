"""Inductor's bucketing finds spelled-out attention in its module, after fusing it."""

import torch
from _compiled import BUCKETS, NO_CACHES, bucket_by_module
from _eager import AS_EAGER

from conformance import Probe


class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.keys = torch.nn.Parameter(torch.randn(2, 2, 8, 8))
        self.values = torch.nn.Parameter(torch.randn(2, 2, 8, 8))

    def forward(self, x):
        return (x @ self.keys.transpose(-2, -1) / 2.0).softmax(-1) @ self.values


case = Probe(
    run=lambda: bucket_by_module(Attention()), expected=AS_EAGER, requires=BUCKETS, config=NO_CACHES
)
