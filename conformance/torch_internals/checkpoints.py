"""Hearing what the policy of a selective checkpoint answers for each op."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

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
