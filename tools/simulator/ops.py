"""Gives each ATen op that would launch a CUDA kernel something else to run."""

import ctypes
import warnings
from functools import partial
from types import ModuleType

import torch

from tools.simulator.cuda_ops import CUDA_OPS, decomposed

# The CUDA kernels of these launch nothing, and stay. They allocate, make views, or ask and copy
# through the runtime.
_LAUNCH_NOTHING = {
    *("empty", "empty_strided", "_efficientzerotensor", "resize_", "_resize_output_", "set_"),
    *("as_strided", "view", "view_as_complex", "view_as_real", "unfold", "_reshape_alias"),
    *("is_set_to", "record_stream", "_fused_sdp_choice", "_local_scalar_dense"),
}
# These have one kernel for all devices, which launches for a GPU without calling another op.
_LAUNCH_DIRECTLY = {"aten::copy_", "aten::convolution", "aten::convolution_backward"}

_library = torch.library.Library("aten", "IMPL")  # its kernels last as long as it does


def install(_torch: ModuleType) -> None:
    kernels = ctypes.CDLL("libsimulated_kernels.so")
    with warnings.catch_warnings(action="ignore"):  # that a kernel is being overridden
        for op in filter(_launches, torch._C._dispatch_get_all_op_names()):
            if op in CUDA_OPS:
                _library.impl(op, CUDA_OPS[op], "CUDA")
            elif torch._C._dispatch_has_computed_kernel_for_dispatch_key(op, "CPU"):
                kernels.simulator_use_cpu_kernel(op.encode())
            else:
                _library.impl(op, partial(decomposed, op), "CUDA")
    # torch counts GPUs through NVIDIA's management library, so as not to start CUDA.
    torch.cuda._raw_device_count_nvml = lambda: 1


def _launches(op: str) -> bool:
    namespace, _, name = op.partition("::")
    if namespace != "aten" or name.partition(".")[0] in _LAUNCH_NOTHING:
        return False
    return op in _LAUNCH_DIRECTLY or torch._C._dispatch_has_kernel_for_dispatch_key(op, "CUDA")
