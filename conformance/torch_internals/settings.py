"""The torch configuration under which a cell runs."""

import gc
import importlib
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from conformance.data.case import Case
from conformance.data.errors import InputError, unknown
from conformance.torch_internals.names import internals
from conformance.torch_internals.source_files import describe_exception

_CONFIGS = {
    "dynamo": "torch._dynamo.config",
    "export": "torch._export.config",
    "functorch": "torch._functorch.config",
    "fx": "torch.fx.experimental._config",
    "inductor": "torch._inductor.config",
}

# A case's own `config` overrides these. docs/reference/architecture.md gives the reason for each.
_NO_WORKERS: Mapping[str, object] = {"inductor.compile_threads": 1}
HARNESS_CONFIG: Mapping[str, object] = {
    "inductor.fallback_random": True,
    "inductor.trace.provenance_tracking_level": 1,
    **_NO_WORKERS,
}
# For pipelines that edit a graph after its cache key is made. Their kernels must not be saved.
NO_GRAPH_CACHES: Mapping[str, object] = {
    "functorch.enable_autograd_cache": False,
    "functorch.enable_remote_autograd_cache": False,
    "inductor.fx_graph_cache": False,
    "inductor.fx_graph_remote_cache": False,
}


def resolve(setting: str) -> tuple[Any, str]:
    """Return the config module and key behind a name such as `dynamo.capture_scalar_outputs`."""
    prefix, _, key = setting.partition(".")
    if prefix not in _CONFIGS:
        raise unknown("config prefix", prefix, _CONFIGS)
    module = importlib.import_module(_CONFIGS[prefix])
    if key not in internals.config_entries(module):
        raise unknown(
            "config setting",
            setting,
            (f"{prefix}.{entry}" for entry in internals.config_entries(module)),
        )
    return module, key


@contextmanager
def configured(config: Mapping[str, object]) -> Iterator[None]:
    """Apply these settings of torch's for this context."""
    with ExitStack() as stack:
        for setting, value in config.items():
            module, key = resolve(setting)
            stack.enter_context(module.patch({key: value}))
            # Variables such as TORCHINDUCTOR_FX_GRAPH_CACHE would win over the patch.
            entry = internals.config_entries(module)[key]
            if entry.env_value_force is not internals.unset_setting:
                stack.enter_context(mock.patch.object(entry, "env_value_force", value))
        yield


@contextmanager
def keeping_harness_config() -> Iterator[None]:
    """Restore the harness's settings when this context ends.

    A model's factory may change them: torchao's `quantize_` turns Inductor's graph cache on.
    """
    places = map(resolve, (*HARNESS_CONFIG, *NO_GRAPH_CACHES))
    before = {place: getattr(*place) for place in places}
    try:
        yield
    finally:
        for (module, key), value in before.items():
            setattr(module, key, value)


def changed_settings() -> dict[str, object]:
    """Return the settings that this process has changed, by the names that `resolve` takes."""
    return {
        f"{prefix}.{key}": value
        for prefix, name in _CONFIGS.items()
        if name in sys.modules
        for key, value in internals.config_getter(sys.modules[name])(skip_default=True).items()
    }


def inductors_defaults() -> AbstractContextManager[None]:
    """Undo the user's settings of Inductor, such as passes and autotuning, for this context."""
    config = importlib.import_module(_CONFIGS["inductor"])
    changed = (setting for setting in changed_settings() if setting.startswith("inductor."))
    entries = internals.config_entries(config)
    defaults = {setting: entries[resolve(setting)[1]].default for setting in changed}
    return configured({**defaults, **HARNESS_CONFIG, **NO_GRAPH_CACHES})


def global_settings() -> tuple[object, ...]:
    """Return what a case is likely to set for its whole process, as a value to compare."""
    modules = map(importlib.import_module, _CONFIGS.values())
    with warnings.catch_warnings(action="ignore"):  # some keys are deprecated
        configs = [
            repr(getattr(module, key))
            for module in modules
            for key in internals.config_entries(module)
        ]
    return (
        configs,
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.is_grad_enabled(),
        dict(torch.fx.traceback.get_current_meta().get("custom", {})),
        torch.distributed.is_available() and torch.distributed.is_initialized(),
    )


@contextmanager
def in_this_thread(config: Mapping[str, object]) -> Iterator[None]:
    """Apply these settings, and keep torch from handing work to other threads and processes.

    Every cell runs so. On a GPU, Inductor would start a process for each core, and autograd would
    run the backward in a thread that has neither our stack nor our settings.
    """
    with configured({**_NO_WORKERS, **config}), torch.autograd.set_multithreading_enabled(False):
        yield


@contextmanager
def surroundings(case: Case, *, keeps_caches: bool = False) -> Iterator[None]:
    """Apply the case's config, grad mode and `context`.

    This goes around eager and the compilation alike, or they would not compute the same.
    """
    caches = {} if keeps_caches else NO_GRAPH_CACHES
    with in_this_thread({**HARNESS_CONFIG, **caches, **case.config}), ExitStack() as stack:
        if case.inference:
            stack.enter_context(torch.no_grad())
        own = ExitStack()  # apart, so that it is not shown errors, which it could swallow
        if case.context:
            with _blaming_context():
                own.enter_context(case.context())
        try:
            yield
        finally:
            with _blaming_context():
                own.close()


@contextmanager
def _blaming_context() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"`context` raised {describe_exception(error)}") from None


def prepare_process(device: str) -> None:
    """Set up a process that runs cells and nothing else."""
    torch.set_num_threads(1)  # cells run in parallel, and a thread pool does not survive a fork
    # Graphs are many long-lived objects, which the default of 700 would scan again and again.
    gc.set_threshold(10_000)
    if device == "cuda":
        # TF32's rounding would untie convolutions. torch's own flag is no way to turn it off:
        # export reads it, and that raises if a model has also set `fp32_precision`.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        torch.cuda.init()
