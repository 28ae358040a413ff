"""From a case to its trace: the witness first, then the pipeline."""

import torch
from msgspec.structs import replace

from conformance.capture.distributed import device_mesh
from conformance.capture.features import require
from conformance.capture.frames import describe_exception
from conformance.capture.instance import call_model, execute, on_device, seed
from conformance.capture.observations import before, observe, visible
from conformance.capture.session import Capture
from conformance.capture.settings import HARNESS_CONFIG, configured
from conformance.capture.traits import model_traits
from conformance.capture.witness import Watcher
from conformance.case import Case, Probe
from conformance.errors import InputError, UnsupportedError
from conformance.pipeline import load_pipeline
from conformance.plain import stable_repr
from conformance.trace import Trace, Witness


def capture_trace(case: Case, pipeline: str, device: str, *, name_passes: bool = False) -> Trace:
    require([*case.requires, *(["distributed"] if case.mesh else [])], device)
    with configured({**HARNESS_CONFIG, **case.config}), device_mesh(case.mesh, device) as mesh:
        capture = Capture(case, pipeline, device, mesh, name_passes=name_passes)
        witness = watch_eager(capture)
        load_pipeline(pipeline).run(capture)
    return Trace(pipeline, witness, tuple(capture.stages), capture.skipped())


def watch_eager(capture: Capture) -> Witness:
    """Run the witness, and leave its results in the capture as the reference."""
    watcher = Watcher()
    traits: set[str] = set()
    for instance in capture.instances():
        traits.update(model_traits(instance))
        initial = before(instance)
        try:
            outcome = watcher.watch(instance)
        except InputError:
            raise
        except Exception:
            _blame_the_model(capture, instance.variant)
            raise
        capture.reference |= visible(outcome, initial)
    observations = observe(capture.reference, {}, None)
    return replace(
        watcher.witness(), observations=tuple(observations), traits=tuple(sorted(traits))
    )


def _blame_the_model(capture: Capture, variant: int) -> None:
    """Raise if the model fails unwatched too. If it does not, the fault is the witness's."""
    instance = capture.instance(variant)
    try:
        execute(instance, call_model, torch.autograd.backward)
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
