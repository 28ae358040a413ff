"""Inductor's bucketing finds the backward of an in-place activation in its module."""

import torch
from _compiled import BUCKETS, NO_CACHES, bucket_by_module
from _eager import AS_EAGER

from conformance import Probe


def make_block():
    return torch.nn.Sequential(torch.nn.Softplus(), torch.nn.SiLU(inplace=True))


case = Probe(
    run=lambda: bucket_by_module(make_block()),
    expected=AS_EAGER,
    requires=BUCKETS,
    config=NO_CACHES,
)
