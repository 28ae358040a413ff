"""Running cells from a process that is somebody else's, such as a notebook's."""

import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock


def can_fork() -> bool:
    """Where there is a GPU, neither CUDA nor autograd's threads survive a fork."""
    import torch

    return sys.platform == "linux" and not torch.cuda.device_count()


@contextmanager
def restoring_state() -> Iterator[None]:
    import numpy as np
    import torch

    python_state, numpy_state = random.getstate(), np.random.get_state()
    tf32 = torch.backends.cudnn.allow_tf32
    try:
        torch.backends.cudnn.allow_tf32 = False  # its rounding would untie convolutions
        with mock.patch.dict(os.environ), torch.random.fork_rng(range(torch.cuda.device_count())):
            yield
    finally:
        torch.backends.cudnn.allow_tf32 = tf32
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.compiler.reset()
