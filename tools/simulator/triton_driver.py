"""The end of Triton's driver that would talk to a GPU.

Triton compiles each kernel for sm_90 as it always does, down to machine code, so a kernel that
would not compile for a GPU fails here too. A launch then runs the kernel's source in its place.
"""

import ctypes
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tools.simulator.limits import refuse

_runtime = ctypes.CDLL("libcuda.so.1")
_runtime.simulator_is_capturing.restype = ctypes.c_bool
_Callback = ctypes.CFUNCTYPE(ctypes.c_bool)
_Launch = ctypes.CFUNCTYPE(
    ctypes.c_bool, ctypes.c_char_p, *[ctypes.c_uint] * 3, ctypes.POINTER(ctypes.c_void_p)
)
_callbacks: list[Any] = []  # the runtime calls these, and cannot keep them alive
_newest_by_name: dict[str, Any] = {}
_by_machine_code: dict[bytes, Any] = {}  # autotuning compiles several kernels of one name
_C_TYPES: dict[str, Any] = {"i32": ctypes.c_int32, "i64": ctypes.c_int64, "fp32": ctypes.c_float}


def install(driver: Any) -> None:
    driver.CudaUtils = Device
    driver.CudaLauncher = Launcher
    _callbacks.append(_Launch(_launch_for_package))
    _runtime.simulator_launch_with(_callbacks[-1])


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

    def load_binary(self, name: str, cubin: bytes, _shared: int, _device: int) -> tuple[Any, ...]:
        """Return a stand-in module and function, its registers, spills and most threads."""
        _by_machine_code[cubin] = _newest_by_name[name]  # Triton has just made its launcher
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

    def __init__(self, source: Any, metadata: Any) -> None:
        self._source = _newest_by_name[metadata.name] = source

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        # Imported late: this module is loaded while Triton is.
        from tools.simulator.interpreter import interpret

        _stream, _function, _metadata, _launch_metadata, _on_enter, _on_exit, *args = rest
        kernel = partial(interpret, self._source, (x, y, z), [_as_passed(arg) for arg in args])
        kernel()
        if _runtime.simulator_is_capturing():
            _callbacks.append(_Callback(partial(_succeeds, kernel)))
            _runtime.simulator_record_callback(_callbacks[-1])


def _as_passed(argument: Any) -> Any:
    if not hasattr(argument, "data_ptr"):
        return argument
    if argument.device.type != "cuda":
        raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
    return Pointer(argument.data_ptr(), argument.dtype)


def _launch_for_package(path: bytes, x: int, y: int, z: int, addresses: Any) -> bool:
    return _succeeds(partial(_interpret_file, Path(path.decode()), (x, y, z), addresses))


def _interpret_file(cubin: Path, grid: tuple[int, int, int], addresses: Any) -> None:
    """Run the kernel whose machine code is in a file, on the arguments at these addresses."""
    from tools.simulator.interpreter import interpret

    source = _by_machine_code.get(cubin.read_bytes())
    if source is None:
        refuse("a package that another process has compiled")
    passed, args = iter(addresses), []
    for position, name in enumerate(source.fn.arg_names):
        kind = source.signature[name]
        is_constant = kind == "constexpr"
        args.append(source.constants[position,] if is_constant else _read(kind, next(passed)))
    interpret(source, grid, args)


def _read(kind: str, address: int) -> Any:
    if kind.startswith("*"):
        return Pointer(ctypes.c_uint64.from_address(address).value, kind)
    if kind not in _C_TYPES:
        refuse(f"a package's kernel with an argument of type {kind}")
    return _C_TYPES[kind].from_address(address).value


def _succeeds(kernel: Callable[[], None]) -> bool:
    try:
        kernel()
    except Exception:
        traceback.print_exc()
        return False
    return True
