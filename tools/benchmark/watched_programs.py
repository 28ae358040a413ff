"""The programs on which `conformance watch` is measured. Each prints one number at its end."""

import statistics
import sys
import time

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
    from transformers import GPT2Config, GPT2LMHeadModel

    model, tokens = GPT2LMHeadModel(GPT2Config(use_cache=False)), torch.randint(50_000, (1, 128))
    loss = torch.compile(model)(tokens, labels=tokens).loss
    loss.backward()
    return float(loss.detach())


if __name__ == "__main__":
    for setting, value in NO_GRAPH_CACHES.items():
        setattr(*resolve(setting), value)
    torch.set_num_threads(1)
    print("result", globals()[sys.argv[1]]())
