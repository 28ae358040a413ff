"""Inductor's bucketing finds a scaled softmax in its module, after rewriting it."""

from _compiled import BUCKETS, NO_CACHES, bucket_by_module
from _eager import AS_EAGER

from conformance import Probe


def weigh(x):
    return (x / 8).softmax(-1)


case = Probe(
    run=lambda: bucket_by_module(weigh), expected=AS_EAGER, requires=BUCKETS, config=NO_CACHES
)
