"""Device meshes, and the little that the rest of the harness has to know about DTensor."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist

from conformance.data.case import Mesh
from conformance.data.ops import is_collective
from conformance.torch_internals.names import internals


@contextmanager
def device_mesh(mesh: Mesh | None, device: str) -> Iterator[Any]:
    """Make the case's mesh: over the running process group, or else as rank 0 of a fake one."""
    if mesh is None:
        yield None
        return
    from torch.distributed.device_mesh import init_device_mesh

    if internals.DTensorSpec not in internals.SUPPORTED_NODES:
        internals.register_constant(internals.DTensorSpec)  # export refuses DTensors without it
    fake = mesh.ranks == "fake"
    if fake:
        size = math.prod(mesh.dims.values())
        dist.init_process_group("fake", store=internals.FakeStore(), rank=0, world_size=size)
    try:
        yield init_device_mesh(device, tuple(mesh.dims.values()), mesh_dim_names=tuple(mesh.dims))
    finally:
        if fake:
            dist.destroy_process_group()


def is_dtensor(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def shard_like(whole: torch.Tensor, like: Any) -> Any:
    """Lay `whole` out as a gradient of the DTensor `like`, without any communication."""
    from torch.distributed.tensor import Replicate, distribute_tensor

    placements = [
        Replicate() if placement.is_partial() else placement for placement in like.placements
    ]
    return distribute_tensor(whole, like.device_mesh, placements, src_data_rank=None)


def wait_for_collective(op: str, result: Any) -> None:
    """Wait for the op's result if it is a collective's, which holds garbage until then."""
    if not is_collective(op):
        return
    for leaf in internals.tree_leaves(result):
        if isinstance(leaf, torch.Tensor):
            internals.wait_tensor(leaf)
        elif isinstance(leaf, torch.ScriptObject) and (work := dist.Work.unbox(leaf)):
            work.wait()


def wait_if_pending(wrapper: torch.Tensor) -> None:
    """Wait for the data of an AsyncCollectiveTensor.

    It waits by itself on its first use, but taking its data out is not one.
    """
    if type(wrapper).__name__ != "AsyncCollectiveTensor":
        return
    data = wrapper.elem
    if type(data) is torch.Tensor:
        # Unseen by modes and autograd, and the wrapper still does its own wait later.
        with internals.no_torch_function(), internals.no_dispatch():
            internals.wait_tensor(data.detach())
