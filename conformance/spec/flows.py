"""A flow is a user's own toolchain: a generator with a `yield` after each step."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from conformance.spec.declaration import Declaration

Flow = Callable[..., Iterator[Any]]


@dataclass(frozen=True)
class Stage(Declaration):
    """What a flow yields in place of `name, artifact`, where it has more to say."""

    name: str
    artifact: Any
    _: KW_ONLY
    exact: bool = True  # false if the step changes numbers on purpose

    def __post_init__(self) -> None:
        self._require("name", str, "a string")
        self._require("exact", bool, "True or False")
