"""Paying torch's start-up costs once, in the process from which every cell is forked."""

import gc
import importlib
import os
from contextlib import suppress

_warmed: set[str] = set()


def import_torch(device: str) -> None:
    if "torch" in _warmed:
        return
    _warmed.add("torch")
    if device == "cpu":
        # Dynamo initialises any GPU that it sees, and such a process can no longer fork.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    importlib.import_module("conformance.capture.tracing")
    importlib.import_module("conformance.capture.settings").prepare_process("cpu")
    from conformance.capture.registry import load_pipeline
    from conformance.spec.pipelines import DEFAULT_PIPELINES

    for name in DEFAULT_PIPELINES:
        load_pipeline(name)
    _freeze()


def warm(pipeline: str) -> None:
    """Run a small model through the pipeline, for the imports and tables that torch defers."""
    if pipeline in _warmed:
        return
    _warmed.add(pipeline)
    import torch

    from conformance.capture.tracing import capture_trace
    from conformance.spec.case import Case

    case = Case(
        model=lambda: torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()),
        inputs=lambda: (torch.randn(2, 4),),
    )
    with suppress(Exception):  # the cells meet the same error, and report it
        capture_trace(case, pipeline, "cpu")
    torch._dynamo.reset()
    _freeze()


def _freeze() -> None:
    """A child's collector would otherwise touch, and so copy, every page that it inherits."""
    gc.collect()
    gc.freeze()
