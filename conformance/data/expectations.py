"""The exact values that a case exists to pin. docs/reference/cases.md describes every field."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from conformance.data.declaration import Declaration
from conformance.data.errors import unknown

Names = str | Sequence[str]
Device = Literal["cpu", "cuda"]


def as_names(names: Names | None) -> tuple[str, ...]:
    """Turn one name, several names or None into a tuple."""
    if names is None:
        return ()
    return (names,) if isinstance(names, str) else tuple(names)


class _Expectation(Declaration):
    def __str__(self) -> str:
        fields = dataclasses.asdict(self)  # type: ignore[call-overload]
        given = (f"{name}={value!r}" for name, value in fields.items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"


def _require_device(device: Device | None) -> None:
    if device not in (None, "cpu", "cuda"):
        raise unknown("device", str(device), ["cpu", "cuda"])


@dataclass(frozen=True)
class Node(_Expectation):
    """Selects nodes, and states facts about each. A field left at `None` is not looked at."""

    # Selectors.
    op: Names | None = None
    _: KW_ONLY
    stage: Names | None = None
    source: str | None = None
    module: str | None = None
    phase: Literal["forward", "backward"] | None = None
    graph: Literal["forward", "backward", "joint"] | None = None
    within: str | None = None
    holds: str | None = None

    # Facts about the selection as a whole.
    count: int | None = None
    annotations: Sequence[Mapping[str, object]] | None = None

    # Facts about each selected node.
    annotation: Mapping[str, object] | None = None
    line: str | None = None
    modules: Sequence[str] | None = None
    source_fn: str | None = None
    original_aten: str | None = None
    backward_of: str | None = None
    provenance: Sequence[str] | None = None
    static: str | bool | None = None
    value: str | None = None
    descriptor: str | None = None
    stack: Sequence[str] | None = None
    calls: Sequence[int] | None = None
    strides: Sequence[int] | None = None
    offset: int | None = None
    recompute: str | None = None

    device: Device | None = None  # the only one on which it is expected

    def __post_init__(self) -> None:
        _require_device(self.device)
        if self.phase not in (None, "forward", "backward"):
            raise unknown("phase", str(self.phase), ["forward", "backward"])
        if self.graph not in (None, "forward", "backward", "joint"):
            raise unknown("graph", str(self.graph), ["forward", "backward", "joint"])
        self._require("annotation", Mapping | None, "a dict")
        self._require("count", int | None, "a whole number")
        for name in ("annotations", "modules", "provenance", "stack", "calls", "strides"):
            self._require(name, list | tuple | None, "a list")


@dataclass(frozen=True)
class Kernel(_Expectation):
    """Expects a kernel of Inductor's that maps to post-grad nodes with exactly these ops."""

    ops: Sequence[str]
    _: KW_ONLY
    kind: Literal["generated", "extern"] | None = None
    graph: Literal["forward", "backward"] = "forward"
    device: Device | None = None

    def __post_init__(self) -> None:
        _require_device(self.device)
        self._require_list("ops", str, "op names")

    @property
    def stage(self) -> str:
        return "kernels"


Expectation = Node | Kernel
