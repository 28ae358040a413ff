"""Inductor's bucketing finds the ops that eager runs in a module, forward and backward."""

import torch
from _compiled import BUCKETS, NO_CACHES, bucket_by_module
from _eager import AS_EAGER

from conformance import Probe

case = Probe(
    run=lambda: bucket_by_module(torch.nn.Tanh()),
    expected=AS_EAGER,
    requires=BUCKETS,
    config=NO_CACHES,
)
