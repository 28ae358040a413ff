"""Whether a process that is somebody else's, such as a notebook's, can be forked safely."""

import sys
import threading
import traceback
from types import FrameType

# Their threads only move messages, and hold no lock that torch or a model takes.
_HOSTS = {"ipykernel", "IPython", "jupyter_client", "zmq", "tornado", "execnet", "tqdm"}
_IDLE = {"threading", "queue", "selectors", "asyncio", "concurrent", "socket", "decorator"}


def forks_at_all(device: str) -> bool:
    # CUDA does not survive a fork, and neither do macOS's system libraries.
    return device == "cpu" and sys.platform == "linux"


def forks_safely(device: str) -> bool:
    return forks_at_all(device) and not _sees_gpu() and not _has_busy_thread()


def _sees_gpu() -> bool:
    """Where there is one, autograd starts threads, and refuses to run in a fork after that."""
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda.device_count())


def _has_busy_thread() -> bool:
    """A fork keeps the locks that such a thread holds, and whatever it has half done to torch."""
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    return any(_packages(top) - _HOSTS - _IDLE for top in stacks.values())


def _packages(top: FrameType) -> set[str]:
    names = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(top))
    return {str(name).partition(".")[0] for name in names}
