"""Compile and run the suite, or MODULE:FUNCTION, with no checks: the benchmark's baseline.

It leaves out passes, optional stages and real ranks, which only makes it harder to beat. With
`--forks` it uses two cores and isolates the work as the harness does, still with no checks.
"""

import gc
import io
import multiprocessing
import pkgutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing import connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import click
import torch
from torch._dynamo.functional_export import dynamo_graph_capture_for_export
from torch._functorch import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx.traceback import preserve_node_meta

from conformance import Case, Probe
from conformance.baselines.suite import Suite, shipped_cases
from conformance.capture.plan import pipelines_of
from conformance.capture.tracing import run_probe
from conformance.capture.wrapping import as_module, module_dynamic_shapes
from conformance.eager.instance import Instance, build, execute
from conformance.run.loading import load_case
from conformance.run.warm import import_hooked_modules
from conformance.torch_internals.distributed import device_mesh
from conformance.torch_internals.features import require
from conformance.torch_internals.settings import (
    HARNESS_CONFIG,
    NO_GRAPH_CACHES,
    configured,
    prepare_process,
)

# A hit in a graph cache would skip the compilation that the harness has to make.
_CONFIG = {**HARNESS_CONFIG, **NO_GRAPH_CACHES}


def _run(instance: Instance, function: Any, *state: Any, backward: bool = True) -> None:
    def call(given: Instance) -> Any:
        return function(*state, *given.args, **given.kwargs)

    execute(instance, call, torch.autograd.backward if backward else None)


def _compile(backend: str, case: Case, instance: Instance) -> None:
    _run(instance, torch.compile(instance.model, backend=backend, dynamic=case.dynamic))


def _export(strict: bool, case: Case, instance: Instance) -> None:
    shapes = module_dynamic_shapes(instance, case.dynamic_shapes)
    with preserve_node_meta():
        exported = torch.export.export(
            as_module(instance.model),
            instance.args,
            instance.kwargs,
            dynamic_shapes=shapes,
            strict=strict,
            **case.export_options,
        )
    _run(instance, exported.module(), backward=False)
    _run(instance, exported.run_decompositions().module(), backward=False)
    saved = io.BytesIO()
    torch.export.save(exported, saved)
    _run(instance, torch.export.load(io.BytesIO(saved.getvalue())).module(), backward=False)


def _joint(_case: Case, instance: Instance) -> None:
    with preserve_node_meta(), ExitStack() as stack:
        module = dynamo_graph_capture_for_export(instance.model)(*instance.args, **instance.kwargs)
        joint = aot_autograd.aot_export_joint_with_descriptors(
            stack, module, instance.args, instance.kwargs, keep_inference_input_mutations=True
        )
        compiled = aot_autograd.aot_compile_joint_with_descriptors(
            joint, partition_fn=min_cut_rematerialization_partition
        )
    _run(instance, module)
    _run(instance, compiled, *module.parameters(), *module.buffers())


_PIPELINES: dict[str, Callable[[Case, Instance], None]] = {
    "eager": lambda _case, instance: _run(instance, instance.model),
    "dynamo": partial(_compile, "eager"),
    "export_strict": partial(_export, True),
    "export_nonstrict": partial(_export, False),
    "aot_joint": _joint,
    "inductor": partial(_compile, "inductor"),
}


def _run_case(case: Case | Probe) -> None:
    require(case.requires, "cpu")
    if isinstance(case, Probe):
        run_probe(case, "cpu")
    elif not case.mesh or case.mesh.ranks == "fake":
        with configured({**_CONFIG, **case.config}), device_mesh(case.mesh, "cpu") as mesh:
            for name in (pipeline for pipeline in pipelines_of(case) if pipeline in _PIPELINES):
                torch._dynamo.reset()
                with suppress(Exception):  # the known defects
                    _PIPELINES[name](case, build(case, "cpu", mesh, 0))


def _run_file(file: Path) -> None:
    with suppress(Exception):
        _run_case(load_case(file, "cpu"))


def _run_pipeline(case: Case, name: str) -> None:
    """Make one of the compilations that an audit makes. It may not raise."""
    torch._dynamo.reset()
    with configured(_CONFIG):
        _PIPELINES[name](case, build(case, "cpu", None, 0))


def _run_in_forks(jobs: Sequence[Callable[[], None]]) -> None:
    """Run each job in a fork of its own, two at a time."""
    gc.freeze()
    running: dict[Any, BaseProcess] = {}
    waiting = list(jobs)
    while waiting or running:
        while waiting and len(running) < 2:
            fork = multiprocessing.get_context("fork").Process(target=waiting.pop(0))
            fork.start()
            running[fork.sentinel] = fork
        for sentinel in connection.wait(running):
            ended = running.pop(sentinel)
            ended.join()
            if ended.exitcode:
                raise SystemExit(f"a fork ended with status {ended.exitcode}")


@click.command()
@click.argument("target", default=str(shipped_cases()))
@click.option("--forks", is_flag=True)
def main(target: str, forks: bool) -> None:
    prepare_process("cpu")
    if Path(target).is_dir():
        jobs = [partial(_run_file, file) for file in Suite(Path(target)).files()]
        if forks:  # as a worker does, so that they start warm
            _run_case(Case(lambda: torch.nn.Linear(4, 4), lambda: (torch.randn(2, 4),)))
    else:
        model, args = pkgutil.resolve_name(target)()
        case = Case(lambda: model, lambda: args)
        jobs = [partial(_run_pipeline, case, name) for name in _PIPELINES]
        if forks:
            import_hooked_modules()
            jobs.reverse()  # Inductor takes longest
    if forks:
        _run_in_forks(jobs)
    else:
        for job in jobs:
            job()


if __name__ == "__main__":
    main()
