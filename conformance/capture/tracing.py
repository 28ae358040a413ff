"""From a case to its trace: the witness first, then the pipeline."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest import mock

import torch
from msgspec.structs import replace

from conformance.capture.lineage.observer import observing
from conformance.capture.plan import load_pipeline
from conformance.capture.stages import Capture
from conformance.data.case import Case, Probe
from conformance.data.errors import InputError, UnsupportedError
from conformance.data.messages import Remark, SharedWitness, notify
from conformance.data.pipelines import BACKEND_PREFIX, FLOW_PREFIX
from conformance.data.plain import stable_repr
from conformance.data.trace import Trace, Witness
from conformance.eager.comparing import describe
from conformance.eager.instance import Instance, on_device, seed
from conformance.eager.observations import (
    Visible,
    collect_results,
    digest,
    run_eagerly,
    summarize_state,
    without_chance_sharing,
)
from conformance.eager.traits import model_traits
from conformance.eager.watcher import (
    NeedsCounting,
    Watcher,
    list_random_draws,
    require_small_enough,
)
from conformance.torch_internals.compilers import cache_hooks
from conformance.torch_internals.control_flow import plain_control_flow
from conformance.torch_internals.distributed import device_mesh
from conformance.torch_internals.features import require
from conformance.torch_internals.hooks import hooked, verifying_hooks
from conformance.torch_internals.settings import in_this_thread, surroundings
from conformance.torch_internals.shortcuts import compiling_sooner
from conformance.torch_internals.source_files import describe_exception, is_user_file

_PREDICATES = ("is_compiling", "is_exporting")
_DRAWS_OTHERWISE = (
    "the model draws different random numbers under `is_compiling()` or a similar check, so "
    "results are compared with an eager run in which that check is true"
)


def capture_trace(
    case: Case, pipeline: str, device: str, watched: Sequence[SharedWitness] | None = None
) -> Trace:
    """Watch the case in eager, run it through a pipeline, and return all as plain data.

    `watched` are the witnesses of the case's other cells. If it is given and none of them fits, the
    new one is sent to those cells.
    """
    require([*case.requires, *(["distributed"] if case.mesh else [])], device)
    # The user's own backend or flow may save what it compiles, which needs the caches.
    is_users = pipeline.startswith((BACKEND_PREFIX, FLOW_PREFIX))
    with surroundings(case, keeps_caches=is_users), device_mesh(case.mesh, device) as mesh:
        capture = Capture(case, pipeline, device, mesh)
        if watched is None or case.mesh:  # each rank has a witness of its own
            witness = watch_eager(capture)
        else:
            witness = _shared_witness(capture, watched)
        hooks = cache_hooks() if is_users else ()
        with verifying_hooks(), observing(), hooked(*hooks), compiling_sooner():
            load_pipeline(pipeline).run(capture)
        if any(stage.raised for stage in capture.stages):
            # Kernels skip some checks under the witness's modes, so plain eager may fail too.
            _run_unwatched(capture, 0)
    return Trace(
        pipeline, witness, tuple(capture.stages), capture.skipped(), tuple(capture.planned)
    )


def watch_eager(capture: Capture) -> Witness:
    """Run the witness, and leave eager's results in the capture as the reference."""
    return _watch(capture).witness


def _shared_witness(capture: Capture, earlier: Sequence[SharedWitness]) -> Witness:
    """Reuse another cell's witness if it holds here. Otherwise watch eager, and send that one."""
    predicates = load_pipeline(capture.pipeline).while_tracing
    is_flow = capture.pipeline.startswith(FLOW_PREFIX)
    for previous in earlier:
        if (
            previous.holds_for(predicates)
            and not (is_flow and previous.answers)
            and _repeats(capture, previous)
        ):
            return previous.witness
    watched = _watch(capture)
    if not (is_flow and watched.answers):
        notify(replace(watched, results=digest(capture.reference)))
    return watched.witness


def _repeats(capture: Capture, watched: SharedWitness) -> bool:
    """Whether eager gives here what it gave where it was watched. If so, that is the reference.

    So no tensor passes from cell to cell, and each compiles a model whose code has run before.
    """
    found: Visible = {}
    # Where a model was told that it is being compiled, the reference is plain eager's anyway.
    with nullcontext() if any(watched.answers.values()) else plain_control_flow():
        for variant in range(1 + len(capture.case.more_inputs)):
            try:
                found |= _run_unwatched(capture, variant)
            except InputError:  # for the witness to judge
                return False
    found = {key: seen for key, seen in found.items() if key not in watched.by_chance}
    if digest(found) != watched.results:
        return False
    capture.reference = found
    capture.draws_random_numbers = watched.draws_random_numbers
    capture.unread_attributes = set(watched.unread_attributes)
    return True


def _watch(capture: Capture) -> SharedWitness:
    """Watch eager on each of the case's inputs, and leave its results in the capture."""
    try:
        return _watch_with(Watcher(is_counted=False), capture)
    except NeedsCounting:
        pass
    for instance in capture.instances():
        try:
            require_small_enough(instance)
        except InputError:
            raise
        except Exception:  # the watched run meets it too, and knows whom to blame
            break
    return _watch_with(Watcher(), capture)


def _watch_with(watcher: Watcher, capture: Capture) -> SharedWitness:
    predicates = load_pipeline(capture.pipeline).while_tracing
    traits: set[str] = set()
    answers: dict[str, bool] = {}
    by_chance: set[tuple[str, str]] = set()
    for instance in capture.instances():
        traits.update(model_traits(instance))
        initial = summarize_state(instance)
        try:
            with as_if_tracing(predicates) as asked:
                seen = collect_results(watcher.watch(instance), initial)
            results = without_chance_sharing(seen, watcher.was_handed_back)
        except InputError:
            raise
        except Exception:
            _run_unwatched(capture, instance.variant)  # blames the model if it fails there too
            if not any(asked.values()):
                raise
        answers |= asked
        if any(asked.values()):
            capture.reference |= _run_unwatched(capture, instance.variant)
            if watcher.draws_random_numbers and _draws_otherwise(capture, instance.variant):
                notify(Remark(_DRAWS_OTHERWISE))
                run = capture.reference_runs[instance.variant] = partial(_run_told, predicates)
                capture.reference |= run(capture.instance(instance.variant))
        else:
            capture.reference |= results
            by_chance |= seen.keys() - results.keys()
    traits.update(watcher.traits)
    capture.draws_random_numbers = watcher.draws_random_numbers
    capture.unread_attributes = watcher.unread_attributes()
    observations = tuple(describe(capture.reference))
    return SharedWitness(
        replace(watcher.witness(), observations=observations, traits=tuple(sorted(traits))),
        answers,
        tuple({*_PREDICATES, *predicates}),
        frozenset(by_chance),
        capture.draws_random_numbers,
        frozenset(capture.unread_attributes),
    )


def _draws_otherwise(capture: Capture, variant: int) -> bool:
    """Whether the model gets its random numbers from other ops when told that it is being traced.

    transformers then gives attention a mask, for which a GPU takes another kernel. That kernel
    draws another dropout mask from the same seed, so plain eager's numbers are no reference.
    """
    plain = list_random_draws(capture.instance(variant))
    instance = capture.instance(variant)
    with as_if_tracing(load_pipeline(capture.pipeline).while_tracing):
        told = list_random_draws(instance)
    return len(plain) == len(told) and plain != told


def _run_told(predicates: tuple[str, ...], instance: Instance) -> Visible:
    with as_if_tracing(predicates), plain_control_flow():
        return run_eagerly(instance)


@contextmanager
def as_if_tracing(predicates: tuple[str, ...]) -> Iterator[dict[str, bool]]:
    """Make predicates such as `is_compiling()` true for the model, which may branch on them.

    The witness has to see the ops that get compiled. Yields what the model asked, and whether it
    was told yes. If it was, the results are not eager's own.
    """
    asked: dict[str, bool] = {}

    def answer(name: str, truth: Callable[[], bool]) -> bool:
        if not is_user_file(sys._getframe(1).f_code.co_filename):
            return truth()
        asked[name] = name in predicates
        return asked[name] or truth()

    with ExitStack() as stack:
        for name in {*_PREDICATES, *predicates}:
            patched = partial(answer, name, getattr(torch.compiler, name))
            stack.enter_context(mock.patch.object(torch.compiler, name, patched))
        yield asked


def _run_unwatched(capture: Capture, variant: int) -> Visible:
    """Run plain eager. If that fails, the case is at fault, and this raises an InputError."""
    instance = capture.instance(variant)
    try:
        return run_eagerly(instance)
    except (MemoryError, UnsupportedError):
        raise
    except Exception as error:
        raise InputError(f"the model fails in eager: {describe_exception(error)}") from None


def run_probe(probe: Probe, device: str) -> str:
    """Run a probe, and return the `stable_repr` of its result."""
    require(probe.requires, device)
    seed(0)
    with in_this_thread(probe.config), on_device(device):
        try:
            return stable_repr(probe.run())
        except (InputError, UnsupportedError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"the probe raised {describe_exception(error)}") from None
