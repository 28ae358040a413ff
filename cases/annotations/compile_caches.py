"""With the compile caches on, changing only an annotation does not reuse the old graph."""

import torch
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_cache
from torch.fx.traceback import annotate

from conformance import Probe


def staged(x, stage):
    with annotate({"pp_stage": stage}):
        return x.t()  # a view, so that there is no kernel to build


def compile_afresh(stage):
    """The caches that were hit by a compilation such as a new process would make."""
    torch._dynamo.reset()
    counters.clear()
    torch.compile(staged)(torch.ones(2, 3), stage)
    hits = {
        "aot_autograd": counters["aot_autograd"]["autograd_cache_hit"],
        "fx_graph": counters["inductor"]["fxgraph_cache_hit"],
    }
    return [cache for cache, count in hits.items() if count]


def cache_hits():
    with fresh_cache():
        return {"first": compile_afresh(0), "same": compile_afresh(0), "changed": compile_afresh(1)}


case = Probe(
    run=cache_hits,
    expected={"first": [], "same": ["aot_autograd", "fx_graph"], "changed": []},
    config={"functorch.enable_autograd_cache": True, "inductor.fx_graph_cache": True},
    upstream=["https://github.com/pytorch/pytorch/pull/185370"],
)
