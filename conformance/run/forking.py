"""Deciding between a fork and a fresh interpreter."""

import sys
import threading
import traceback
from types import FrameType

from conformance.data.options import Limits
from conformance.run.isolation import Start, run_isolated

_CAN_FORK = sys.platform == "linux"  # macOS's system libraries do not survive a fork

# Their threads only move messages, and hold no lock that torch or a model takes.
_HOSTS = {"ipykernel", "IPython", "jupyter_client", "zmq", "tornado", "execnet", "tqdm"}
_IDLE = {"threading", "queue", "selectors", "asyncio", "concurrent", "socket", "decorator"}


def start_method(device: str) -> Start:
    """Choose a fork or a fresh interpreter for a child that is to use the device."""
    return "fork" if _CAN_FORK and not (device == "cuda" and _has_touched_gpu()) else "fresh"


def _has_touched_gpu() -> bool:
    """Whether CUDA would fail in a fork, as it does even after `torch.cuda.is_available()`."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if torch.cuda.is_initialized():
        return True
    from conformance.torch_internals.names import internals

    # torch sets this flag only in the fork.
    return run_isolated(internals.is_in_bad_fork, Limits()).value is not False


def why_not_fork_caller() -> str | None:
    """Why it is unsafe to fork this process, which may be a user's notebook. None if it is safe."""
    if not _CAN_FORK:
        return "only Linux can fork torch safely"
    # Where there is a GPU, autograd starts threads, and refuses to run in a fork after that.
    if "torch" in sys.modules and sys.modules["torch"].cuda.device_count():
        return "torch sees a GPU"
    # A fork keeps the locks that such a thread holds, and whatever it has half done to torch.
    for ident, top in sys._current_frames().items():
        if ident != threading.get_ident() and (busy := _packages(top) - _HOSTS - _IDLE):
            return f"another thread is running code of {', '.join(sorted(busy))}"
    return None


def _packages(top: FrameType) -> set[str]:
    names = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(top))
    return {str(name).partition(".")[0] for name in names}
