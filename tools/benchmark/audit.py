"""Time an audit of a transformer, against the same six compilations with no checks."""

from collections.abc import Iterator
from typing import Any

from tools.benchmark.processes import Row, fastest_in_turns


def encoder() -> tuple[Any, tuple[Any, ...]]:
    import torch

    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 8), (torch.randn(2, 16, 64),)


def measure() -> Iterator[Row]:
    target = f"{__name__}:encoder"
    commands = [("-m", "conformance", "audit", target), ("-m", "tools.benchmark.unchecked", target)]
    audit, plain = fastest_in_turns(commands, 2)
    yield "audit of an 8-layer nn.TransformerEncoder", str(audit), ""
    yield "one unchecked process", str(plain), ""
    yield "audit / unchecked process", f"{audit.seconds / plain.seconds:.2f}", "at most 1"
