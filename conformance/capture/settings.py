"""The torch configuration under which a cell runs."""

import gc
import importlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from conformance.basics.errors import unknown

_CONFIGS = {
    "dynamo": "torch._dynamo.config",
    "export": "torch._export.config",
    "functorch": "torch._functorch.config",
    "fx": "torch.fx.experimental._config",
    "inductor": "torch._inductor.config",
}

# A case's own `config` overrides these. docs/architecture.md gives the reason for each.
HARNESS_CONFIG: Mapping[str, object] = {
    "functorch.enable_autograd_cache": False,
    "inductor.fx_graph_cache": False,
    "inductor.fallback_random": True,
    "inductor.trace.provenance_tracking_level": 1,
    "inductor.compile_threads": 1,
}


def resolve(setting: str) -> tuple[Any, str]:
    """The config module and key behind a name such as `dynamo.capture_scalar_outputs`."""
    prefix, _, key = setting.partition(".")
    if prefix not in _CONFIGS:
        raise unknown("config prefix", prefix, _CONFIGS)
    module = importlib.import_module(_CONFIGS[prefix])
    if key not in module._config:
        raise unknown("config setting", setting, (f"{prefix}.{each}" for each in module._config))
    return module, key


@contextmanager
def configured(config: Mapping[str, object]) -> Iterator[None]:
    with ExitStack() as stack:
        for setting, value in config.items():
            module, key = resolve(setting)
            stack.enter_context(module.patch(key, value))
        yield


def prepare_process(device: str) -> None:
    """Settings for a process that runs cells and nothing else."""
    torch.set_num_threads(1)  # cells run in parallel, and a thread pool does not survive a fork
    # Graphs are many long-lived objects, which the default of 700 would scan again and again.
    gc.set_threshold(10_000)
    if device == "cuda":
        torch.backends.cudnn.allow_tf32 = False  # its rounding would untie convolutions
        torch.cuda.init()
