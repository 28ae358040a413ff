"""The end of Triton's driver that would talk to a GPU.

Triton compiles each kernel for sm_90 as it always does, down to machine code, so a kernel that
would not compile for a GPU fails here too. A launch then runs the kernel's source in its place.
"""

import ctypes
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

_runtime = ctypes.CDLL("libcuda.so.1")
_runtime.simulator_is_capturing.restype = ctypes.c_bool
_Callback = ctypes.CFUNCTYPE(ctypes.c_bool)
_recorded: list[Any] = []  # the graphs call these, and cannot keep them alive


def install(driver: Any) -> None:
    driver.CudaUtils = Device
    driver.CudaLauncher = Launcher


class Device:
    """Stands in for Triton's `CudaUtils`."""

    def get_device_properties(self, device: int) -> dict[str, int]:
        import torch

        properties = torch.cuda.get_device_properties(device)
        return {
            "max_shared_mem": properties.shared_memory_per_block_optin,
            "max_num_regs": properties.regs_per_multiprocessor,
            "multiprocessor_count": properties.multi_processor_count,
            "warpSize": properties.warp_size,
            "sm_clock_rate": properties.clock_rate,
            "mem_clock_rate": properties.memory_clock_rate,
            "mem_bus_width": properties.memory_bus_width,
        }

    def load_binary(self, name: str, _cubin: bytes, _shared: int, _device: int) -> tuple[Any, ...]:
        """Return a stand-in module and function, its registers, spills and most threads."""
        return name, name, 32, 0, 1024

    def unload_module(self, _module: str) -> None:
        """Do nothing, as nothing was loaded."""


@dataclass(frozen=True)
class Pointer:
    """All that a kernel has of a tensor. A CUDA graph replays with the address it recorded."""

    address: int
    dtype: Any

    def data_ptr(self) -> int:
        return self.address


class Launcher:
    """Stands in for Triton's `CudaLauncher`, which launches one compiled kernel."""

    def __init__(self, source: Any, _metadata: Any) -> None:
        self._source = source

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        # Imported late: this module is loaded while Triton is.
        from tools.simulator.interpreter import interpret

        _stream, _function, _metadata, _launch_metadata, _on_enter, _on_exit, *args = rest
        kernel = partial(interpret, self._source, (x, y, z), [_as_passed(arg) for arg in args])
        kernel()
        if _runtime.simulator_is_capturing():
            _recorded.append(_Callback(partial(_succeeds, kernel)))
            _runtime.simulator_record_callback(_recorded[-1])


def _as_passed(argument: Any) -> Any:
    if not hasattr(argument, "data_ptr"):
        return argument
    if argument.device.type != "cuda":
        raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
    return Pointer(argument.data_ptr(), argument.dtype)


def _succeeds(kernel: Callable[[], None]) -> bool:
    try:
        kernel()
    except Exception:
        traceback.print_exc()
        return False
    return True
