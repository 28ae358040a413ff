"""From a case to its trace: the witness first, then the pipeline."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import torch
from msgspec.structs import replace

from conformance.basics.errors import InputError, UnsupportedError
from conformance.capture.distributed import device_mesh
from conformance.capture.features import require
from conformance.capture.frames import describe_exception, is_user_file
from conformance.capture.instance import call_model, execute, on_device, seed
from conformance.capture.lineage.observer import observing
from conformance.capture.observations import (
    Visible,
    before,
    observe,
    visible,
    without_chance_sharing,
)
from conformance.capture.registry import load_pipeline
from conformance.capture.settings import configured, surroundings
from conformance.capture.stages import Capture
from conformance.capture.traits import model_traits
from conformance.capture.witness.watcher import Watcher
from conformance.data.plain import stable_repr
from conformance.data.trace import Trace, Witness
from conformance.spec.case import Case, Probe


def capture_trace(case: Case, pipeline: str, device: str) -> Trace:
    require([*case.requires, *(["distributed"] if case.mesh else [])], device)
    with surroundings(case), device_mesh(case.mesh, device) as mesh:
        capture = Capture(case, pipeline, device, mesh)
        chosen = load_pipeline(pipeline)
        witness = (getattr(chosen, "witness", None) or watch_eager)(capture)
        with observing():
            chosen.run(capture)
        if any(stage.raised for stage in capture.stages):
            # Kernels skip some checks under the witness's modes, so plain eager may fail too.
            _run_unwatched(capture, 0)
    return Trace(pipeline, witness, tuple(capture.stages), capture.skipped())


def watch_eager(capture: Capture) -> Witness:
    """Run the witness, and leave eager's results in the capture as the reference."""
    watcher = Watcher()
    traits: set[str] = set()
    for instance in capture.instances():
        traits.update(model_traits(instance))
        initial = before(instance)
        try:
            with _as_if_tracing(load_pipeline(capture.pipeline).while_tracing) as asked:
                results = visible(watcher.watch(instance), initial)
            results = without_chance_sharing(results, watcher.was_handed_back)
        except InputError:
            raise
        except Exception:
            _run_unwatched(capture, instance.variant)  # blames the model if it fails there too
            if not asked:
                raise
        capture.reference |= _run_unwatched(capture, instance.variant) if asked else results
    traits.update(watcher.traits)
    capture.draws_random_numbers = watcher.draws_random_numbers
    capture.unread_attributes = watcher.unread_attributes()
    observations = tuple(observe(capture.reference, {}, None))
    return replace(watcher.witness(), observations=observations, traits=tuple(sorted(traits)))


@contextmanager
def _as_if_tracing(predicates: tuple[str, ...]) -> Iterator[list[str]]:
    """Models branch on `is_compiling()`, and the witness has to see the ops that get compiled.

    Yields the files that asked. If any did, the results are not eager's own.
    """
    asked: list[str] = []

    def answer(truth: Callable[[], bool]) -> bool:
        file = sys._getframe(1).f_code.co_filename
        if not is_user_file(file):
            return truth()
        asked.append(file)
        return True

    with ExitStack() as stack:
        for name in predicates:
            patched = partial(answer, getattr(torch.compiler, name))
            stack.enter_context(mock.patch.object(torch.compiler, name, patched))
        yield asked


def _run_unwatched(capture: Capture, variant: int) -> Visible:
    instance = capture.instance(variant)
    initial = before(instance)
    try:
        return visible(execute(instance, call_model, torch.autograd.backward), initial)
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(f"the model fails in eager: {describe_exception(error)}") from None


def run_probe(probe: Probe, device: str) -> str:
    """The probe's result, as its `stable_repr`."""
    require(probe.requires, device)
    seed(0)
    with configured(probe.config), on_device(device):
        try:
            return stable_repr(probe.run())
        except (InputError, UnsupportedError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"the probe raised {describe_exception(error)}") from None
