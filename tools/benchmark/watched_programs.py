"""The programs on which `conformance watch` is measured. Each prints one number at its end."""

import gc
import statistics
import sys
import time
from typing import Any

import psutil
import torch

from conformance.torch_internals.settings import NO_GRAPH_CACHES, resolve


def training() -> float:
    """Train a transformer for 200 steps, and return the median seconds of a step."""
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = torch.compile(torch.nn.TransformerEncoder(layer, 4))
    optimizer, seconds = torch.optim.SGD(model.parameters(), lr=0.01), []
    for _ in range(200):
        start = time.perf_counter()
        model(torch.randn(2, 16, 64)).square().mean().backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def gpt2() -> float:
    """Take one compiled training step of GPT-2."""
    from tools.benchmark.large_model import gpt2

    model, args, kwargs = gpt2()
    loss = torch.compile(model)(*args, **kwargs).loss
    loss.backward()
    return float(loss.detach())


def compilations(count: str) -> float:
    """Compile a function so many times, with its backward, and return the resident MB."""

    def function(x: Any) -> Any:
        return (x.sin() @ x).relu().sum()

    for _ in range(int(count)):
        torch.compiler.reset()
        torch.compile(function, backend="aot_eager")(
            torch.randn(4, 4, requires_grad=True)
        ).backward()
    gc.collect()
    return float(psutil.Process().memory_info().rss / 2**20)


if __name__ == "__main__":
    for setting, value in NO_GRAPH_CACHES.items():
        setattr(*resolve(setting), value)
    torch.set_num_threads(1)
    print("result", globals()[sys.argv[1]](*sys.argv[2:]))
