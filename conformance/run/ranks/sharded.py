"""A case on real ranks: each is checked, and together they must compute the unsharded model."""

import dataclasses
import math
import os
import socket
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from msgspec.structs import replace

from conformance.data.case import Case, Mesh
from conformance.data.errors import InputError, UnsupportedError
from conformance.data.results import Cell, Finding
from conformance.data.trace import UNMEASURED
from conformance.eager.comparing import Comparison
from conformance.eager.instance import Instance, build, call_model, execute, numbered_tensors
from conformance.eager.observations import Check, Seen, Visible
from conformance.eager.rounding import Movement, Rounding, measure_movements
from conformance.run.ranks.comparison import combine
from conformance.run.ranks.group import Rank, run_ranks
from conformance.run.warm import import_torch
from conformance.torch_internals.distributed import device_mesh, is_dtensor
from conformance.torch_internals.features import require
from conformance.torch_internals.settings import prepare_process, surroundings
from conformance.torch_internals.source_files import describe_exception

GetCase = Callable[[], Any]  # a case holds lambdas, so a fresh interpreter has to load its own


@dataclasses.dataclass(frozen=True)
class _Unsharded:
    """The whole model's results for one of the case's inputs, and how far rounding moves them."""

    results: Visible
    movements: list[Movement]


def run_on_ranks(case: Case, get_case: GetCase, run: Callable[[Case], Cell], device: str) -> Cell:
    """Call `run` on every rank. Where ranks cannot fork, it and `get_case` must be picklable."""
    assert case.mesh is not None
    count = math.prod(case.mesh.dims.values())
    require([*case.requires, "distributed"], device)
    _require_backend(device, count)
    (unsharded,) = run_ranks(partial(_run_unsharded, get_case, device), 1, device)
    work = partial(_run_sharded, get_case, device, run, unsharded)
    return combine(run_ranks(work, count, device))


def _require_backend(device: str, count: int) -> None:
    if device == "cuda" and not (dist.is_nccl_available() and torch.cuda.device_count() >= count):
        raise UnsupportedError(f"needs NCCL and {count} GPUs")
    if device == "cpu" and not dist.is_gloo_available():
        raise UnsupportedError("needs gloo")


def _join(rank: Rank, device: str) -> None:
    loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = loopback
    import_torch(device)
    prepare_process(device)
    if device == "cuda":
        torch.cuda.set_device(rank.index)
    dist.init_process_group(
        "nccl" if device == "cuda" else "gloo",
        store=dist.FileStore(rank.store, rank.count),
        rank=rank.index,
        world_size=rank.count,
    )


def _run_unsharded(get_case: GetCase, device: str, rank: Rank) -> list[_Unsharded]:
    """Run eager on a mesh of one rank, where the case's own factories give whole tensors."""
    _join(rank, device)
    case = get_case()
    case = dataclasses.replace(case, mesh=Mesh(dict.fromkeys(case.mesh.dims, 1), ranks="real"))
    unsharded = []
    for fresh in _builders(case, device):
        results = _whole_results(fresh())
        moved = measure_movements(fresh, _whole_results, results, draws_random_numbers=False)
        unsharded.append(_Unsharded(results, list(moved)))
    return unsharded


def _run_sharded(
    get_case: GetCase,
    device: str,
    run: Callable[[Case], Cell],
    unsharded: list[_Unsharded],
    rank: Rank,
) -> Cell:
    _join(rank, device)
    case = get_case()
    # Each stage is compared with this rank's eager run, so only that run needs the unsharded one.
    findings: list[Finding] = []
    for fresh, whole in zip(_builders(case, device), unsharded, strict=True):
        findings += _compare(_whole_results(fresh()), whole, case)
    cell = run(case)
    return replace(cell, findings=(*findings, *cell.findings))


def _builders(case: Case, device: str) -> Iterator[Callable[[], Instance]]:
    """Yield a builder of instances for each of the case's inputs, with the mesh in force."""
    with surroundings(case), device_mesh(case.mesh, device) as mesh:
        for variant in range(1 + len(case.more_inputs)):
            yield partial(build, case, device, mesh, variant)


def _whole_results(instance: Instance) -> Visible:
    try:
        outcome = execute(instance, call_model, torch.autograd.backward)
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(f"the model fails in eager: {describe_exception(error)}") from None
    results: dict[Check, Any] = {
        "outputs": numbered_tensors("output", outcome.outputs),
        "gradients": outcome.gradients,
    }
    suffix = f" (more_inputs[{instance.variant - 1}])" if instance.variant else ""
    return {
        (check, name + suffix): _gather(tensor)
        for check, tensors in results.items()
        for name, tensor in tensors.items()
    }


def _gather(tensor: Any) -> Seen:
    if tensor is None:
        return Seen("None")
    whole = tensor.full_tensor() if is_dtensor(tensor) else tensor
    # A copy, which also waits for any collective that is still writing it.
    plain = torch.empty(whole.shape, dtype=whole.dtype).copy_(whole.detach())
    return Seen(f"{str(plain.dtype).removeprefix('torch.')}{list(plain.shape)}", plain)


def _compare(sharded: Visible, unsharded: _Unsharded, case: Case) -> Iterator[Finding]:
    comparison = Comparison(unsharded.results, case.tolerance, Rounding(unsharded.movements))
    observed = {(result.check, result.name): result for result in comparison.observe(sharded)}
    for key in unsharded.results | sharded:
        forms = [side[key].form if key in side else None for side in (unsharded.results, sharded)]
        same_form = forms[0] == forms[1]
        if difference := observed[key].deviation if same_form else forms:
            check, name = key
            yield Finding(
                check,
                "wrong",
                expected=difference[0],
                actual=difference[1],
                message=f"{name}, in eager, against the unsharded model",
                size=observed[key].size if same_form else UNMEASURED,
            )
