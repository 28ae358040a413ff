"""A parameter is a static input, so its CUDA graph is recorded once and then only replayed."""

from unittest import mock

import torch

from conformance import Probe


def counted(method):
    original = getattr(torch.cuda.CUDAGraph, method)
    return mock.patch.object(torch.cuda.CUDAGraph, method, autospec=True, side_effect=original)


def steps():
    model = torch.nn.Linear(8, 8).requires_grad_(False)
    compiled = torch.compile(lambda x: model(x).sin(), mode="reduce-overhead")

    def step(x):
        torch.compiler.cudagraph_mark_step_begin()
        with counted("capture_begin") as begun, counted("replay") as replayed:
            is_right = torch.allclose(compiled(x), model(x).sin(), atol=1e-4)
        return {"recorded": begun.call_count, "replayed": replayed.call_count, "right": is_right}

    first, *later = [torch.randn(4, 8) for _ in range(4)]  # all alive, so at four addresses
    step(first)  # it warms up, and records an empty graph to make a memory pool
    return [step(x) for x in later]


case = Probe(
    run=steps,
    expected=[
        {"recorded": 1, "replayed": 1, "right": True},
        {"recorded": 0, "replayed": 1, "right": True},
        {"recorded": 0, "replayed": 1, "right": True},
    ],
    requires=["cuda"],
)
