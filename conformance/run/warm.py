"""Paying torch's start-up costs once, in a process that runs cells or forks them."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from conformance.baselines.suite import is_shipped_release
from conformance.data.errors import HarnessError
from conformance.data.options import Limits
from conformance.data.pipelines import DEFAULT_PIPELINES
from conformance.run.forking import start_method
from conformance.run.isolation import run_isolated
from conformance.torch_internals.inductor_cache import compile_atomically

_warmed: set[str] = set()


def import_torch(device: str) -> None:
    """Import torch and the default pipelines, without touching a GPU."""
    if "torch" in _warmed:
        return
    _warmed.add("torch")
    if device == "cpu":
        # Dynamo initialises any GPU that it sees, and such a process can no longer fork.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    atexit.register(_thaw_for_triton)
    with _frozen_afterwards(), _asking_nvml():
        importlib.import_module("conformance.capture.tracing")
        importlib.import_module("conformance.torch_internals.settings").prepare_process("cpu")
        compile_atomically()
        from conformance.capture.plan import load_pipeline
        from conformance.torch_internals.cpp_builds import skip_vector_probes

        skip_vector_probes()
        for name in DEFAULT_PIPELINES:
            load_pipeline(name)
    failures_on_unrecorded(sys.modules["torch"].__version__)  # once, and not in each fork


def _thaw_for_triton() -> None:
    """Let Python free all at exit, which takes seconds, where Triton would list what has leaked."""
    if "triton" in sys.modules:
        gc.unfreeze()


@cache
def import_hooked_modules() -> None:
    """Import the modules of torch that every cell hooks, Inductor's lowerings among them."""
    from conformance.capture.lineage.observer import observing

    # A cell meets the same error, and reports it.
    with _frozen_afterwards(), _asking_nvml(), suppress(HarnessError), observing():
        pass


def failures_on_unrecorded(torch: str) -> tuple[str, ...]:
    """Run the self-test of `torch_internals`, unless the shipped suite records this release."""
    return () if is_shipped_release(torch) else _self_test_failures()


@cache
def _self_test_failures() -> tuple[str, ...]:
    from conformance.torch_internals.self_test import failures

    # In another process, as it starts autograd's threads, after which this one could not fork.
    outcome = run_isolated(failures, Limits(), start=start_method("cpu"))
    if outcome.value is None:
        return (f"the self-test of torch's names {outcome.failure}\n{outcome.output}",)
    return outcome.value


def warm(pipeline: str) -> None:
    """Run a small CPU model through the pipeline, for the imports and tables that torch defers."""
    if pipeline in _warmed or pipeline not in DEFAULT_PIPELINES:  # only those take any model
        return
    _warmed.add(pipeline)
    import torch

    from conformance.capture.tracing import capture_trace
    from conformance.data.case import Case

    case = Case(
        model=lambda: torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()),
        inputs=lambda: (torch.randn(2, 4),),
    )
    with _frozen_afterwards():
        with suppress(Exception):  # the cells meet the same error, and report it
            capture_trace(case, pipeline, "cpu")
        torch.compiler.reset()


@contextmanager
def _asking_nvml() -> Iterator[None]:
    """Keep `torch.cuda.is_available()` from starting CUDA. Inductor 2.11 calls it on import."""
    name = "PYTORCH_NVML_BASED_CUDA_CHECK"
    before = os.environ.get(name)
    os.environ[name] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


@contextmanager
def _frozen_afterwards() -> Iterator[None]:
    """Exempt what the block makes from garbage collection, which in a fork copies its pages."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
