"""An eager run as a straight line of torch calls, which can be cut down and written out again."""

import re
from collections.abc import Callable
from typing import Literal

from conformance.data.plain import Plain
from conformance.data.trace import Frame

_REFERENCE = re.compile("\0(\\d+)\0")  # no `repr` holds a null


def reference(tensor: int) -> str:
    """Return the text that stands for a tensor in `RecordedCall.code`."""
    return f"\0{tensor}\0"


class Tensor(Plain, frozen=True):
    """Describes a tensor well enough to make one like it, where the call that made it is gone."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None  # None if it is contiguous, at offset 0
    offset: int = 0
    requires_grad: bool = False
    state: Literal["parameter", "buffer"] | None = None
    low: float = 0
    high: float = 0
    values: str | None = None  # of a few integers, which may be sizes or offsets


class Scope(Plain, frozen=True):
    """One run of something that calls are inside of."""

    kind: Literal["module", "function", "autograd", "checkpoint", "with"]
    name: str  # a module's path, a function's name, or the expression after `with`
    type: str = ""  # a module's class
    run: int = 0


class RecordedCall(Plain, frozen=True):
    """One torch call, as source code with a `reference` for each tensor."""

    index: int
    code: str
    results: tuple[int | None, ...]  # with None for one that is no tensor
    unpacks: bool  # it returns a sequence
    scopes: tuple[Scope, ...]  # outermost first
    frame: Frame | None
    function: str

    @property
    def inputs(self) -> list[int]:
        return [*dict.fromkeys(map(int, _REFERENCE.findall(self.code)))]

    @property
    def outputs(self) -> list[int]:
        return [number for number in self.results if number is not None]

    def spelled(self, name_of: Callable[[int], str]) -> str:
        """Return the call's code, with a name in place of each reference."""
        return _REFERENCE.sub(lambda match: name_of(int(match[1])), self.code)


class Replay(Plain, frozen=True):
    """The calls of a run. A tensor that no call makes is an input, or else state of the model."""

    calls: tuple[RecordedCall, ...]
    tensors: dict[int, Tensor]
    returned: frozenset[int]
    # The paths of the modules with a `__getattr__` of their own, by which Dynamo takes another way.
    delegating: frozenset[str] = frozenset()
