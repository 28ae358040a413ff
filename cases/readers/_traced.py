"""`detect_fake_mode`, by which AOTAutograd and Inductor find the mode of a graph's inputs."""

import torch
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import make_fx


def detect_mode(tracing_mode):
    graph = make_fx(lambda x, y: x + y, tracing_mode=tracing_mode)(*torch.ones(2, 3)).graph
    values = [node.meta["val"] for node in graph.find_nodes(op="placeholder")]
    try:
        return type(detect_fake_mode(values)).__name__
    except AssertionError:
        return "raises AssertionError"
