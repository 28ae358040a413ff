"""Measure the memory of auditing full-size GPT-2, against that of its eager training step."""

from collections.abc import Iterator
from typing import Any

from tools.benchmark.processes import Row, run_python


def gpt2() -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Build GPT-2 with 124M random parameters, and one sequence of 128 tokens."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(use_cache=False)).train()
    model.loss_type = "ForCausalLM"  # or it logs a warning, which a full-graph capture refuses
    tokens = torch.randint(50257, (1, 128))
    return model, (tokens,), {"labels": tokens.clone()}


def measure() -> Iterator[Row]:
    eager = run_python("-m", __name__)
    audit = run_python("-m", "conformance", "audit", f"{__name__}:gpt2", "--pipeline", "aot_joint")
    yield "eager training step", f"{eager.peak_mb:.0f} MB", ""
    yield "audit through aot_joint", f"{audit.peak_mb:.0f} MB, {audit.seconds:.0f} s", ""
    yield "audit / eager", f"{audit.peak_mb / eager.peak_mb:.2f}", "at most 2"


if __name__ == "__main__":
    model, args, kwargs = gpt2()
    model(*args, **kwargs).loss.backward()
