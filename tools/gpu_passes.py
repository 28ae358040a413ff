"""Making Inductor run on the CPU the graph passes that it keeps for GPUs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from conformance.data.ops import selects
from conformance.data.results import Cell


@dataclass(frozen=True)
class GpuPass:
    """A pass, and the node by which it shows in a post-grad graph."""

    name: str
    op: str
    original_aten: str | None = None


GPU_PASSES = (
    GpuPass("online softmax", "prepare_softmax_online"),
    GpuPass("bias taken out of addmm", "add", original_aten="addmm"),
    GpuPass("bias gradient taken out of convolution", "sum", original_aten="convolution_backward"),
    GpuPass("padded matrix product", "constant_pad_nd"),
)


def fired(cell: Cell) -> Iterator[str]:
    nodes = [node for each in cell.stages if each.name == "post_grad" for _, node in each.nodes()]
    for each in GPU_PASSES:
        made = (node.original_aten or "" for node in nodes if selects(each.op, node.op))
        if any(each.original_aten is None or selects(each.original_aten, op) for op in made):
            yield each.name


def turn_on() -> None:
    """For good, and before the first compilation, in which Inductor registers its patterns."""
    from torch._inductor import config, decomposition, graph
    from torch._inductor.fx_passes import pad_mm, post_grad

    post_grad.is_gpu = decomposition.is_gpu = lambda _device: True
    post_grad.prepare_softmax_extra_check = lambda _match: config.online_softmax
    # Unless it is forced, padding is decided by timing kernels on the GPU.
    pad_mm.check_device = lambda *_tensors: config.force_shape_pad
    pad_mm.has_triton = pad_mm.has_triton_for_device = lambda *_device: True  # renamed in 2.16
    graph.GraphLowering.run = stop_lowering


def stop_lowering(*_args: Any) -> NoReturn:
    """C++ has no kernel for some of these graphs, and says nothing of Triton's for the others."""
    raise NotImplementedError("a rehearsal builds no kernels")
