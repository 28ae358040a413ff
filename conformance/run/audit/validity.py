"""Trying a case out before its cells run, in which a mistake would read as a verdict."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from conformance.capture.backend import find_backend
from conformance.capture.plan import pipelines_of, validate
from conformance.data.case import Case, Mesh
from conformance.data.errors import InputError, unknown
from conformance.data.pipelines import BACKEND_PREFIX
from conformance.eager.instance import Instance, build, seed
from conformance.torch_internals.distributed import device_mesh
from conformance.torch_internals.features import has_feature
from conformance.torch_internals.names import internals
from conformance.torch_internals.precompiled import compiled_parts
from conformance.torch_internals.settings import surroundings

_OUR_EXPORT_OPTIONS = {"mod", "args", "kwargs", "dynamic_shapes", "strict"}


def try_out(get_case: Callable[[], Case], device: str) -> tuple[str, ...]:
    """Build the case's model and inputs, and raise an InputError for the first mistake.

    Returns a pipeline for each backend but Inductor with which the model compiles itself.
    """
    seed(0)  # for what the model's file draws when it is imported
    case = get_case()
    validate(case)
    _check_export_options(case)
    # Real ranks are a cell's to start. What is wrong with a model is wrong on fake ones too.
    fake = case.mesh and Mesh(case.mesh.dims)
    if fake and not has_feature("distributed", device):
        raise InputError("`mesh` needs a torch that has torch.distributed")
    with surroundings(case), device_mesh(fake, device) as mesh:
        first, *_ = [build(case, device, mesh, n) for n in range(1 + len(case.more_inputs))]
        _check_dynamic_shapes(first, case.dynamic_shapes)
    for pipeline in pipelines_of(case):  # last, as building the model may register one
        if pipeline.startswith(BACKEND_PREFIX):
            find_backend(case, pipeline, first)
    own = compiled_parts(first.model).values()
    return tuple(dict.fromkeys(BACKEND_PREFIX + part.name for part in own if not part.is_inductor))


def _check_export_options(case: Case) -> None:
    known = set(inspect.signature(torch.export.export).parameters) - _OUR_EXPORT_OPTIONS
    for name in set(case.export_options) - known:
        raise unknown("export option", name, known)


def _check_dynamic_shapes(instance: Instance, shapes: Any) -> None:
    if not isinstance(shapes, dict | list | tuple):  # none, or one of torch's builders of them
        return
    try:
        arguments = internals.combine_args(instance.model, instance.args, instance.kwargs)
        internals.check_dynamic_shapes(arguments, shapes)
    except (internals.UserError, TypeError) as error:
        raise InputError(f"`dynamic_shapes` does not fit the arguments: {error}") from None
