"""Inductor's bucketing finds the backward of `cross_entropy` in its module."""

import torch
from _compiled import BUCKETS, NO_CACHES, bucket_by_module
from _eager import AS_EAGER

from conformance import Probe


def classify(x):
    return torch.nn.functional.cross_entropy(x.view(-1, 8), torch.arange(32) % 8)


case = Probe(
    run=lambda: bucket_by_module(classify), expected=AS_EAGER, requires=BUCKETS, config=NO_CACHES
)
