"""What an activation checkpoint is doing: its policy's answers, and its recomputation."""

import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from torch.utils import checkpoint

from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.names import Internals

_BOOLEANS = {True: "MUST_SAVE", False: "PREFER_RECOMPUTE"}  # as torch reads them


def hearing_policies(hear: Callable[[Any, str], None]) -> AbstractContextManager[None]:
    """Return a context in which `hear` gets each op, with the name of its policy's answer."""

    def begin(initialise: Any, /, mode: Any, policy: Any, *args: Any, **kwargs: Any) -> None:
        def ask(context: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
            answer = policy(context, op, *args, **kwargs)
            hear(op, _BOOLEANS.get(answer) or getattr(answer, "name", str(answer)))
            return answer

        initialise(mode, ask, *args, **kwargs)

    return hooked((Internals.selective_checkpoint, begin))


def inside_recomputation() -> bool:
    """Whether a checkpoint is running its function again, further up the stack."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return any((e.co_filename, e.co_name) == (checkpoint.__file__, "recompute_fn") for e in codes)
