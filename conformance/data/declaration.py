"""The base of what users write in case files: frozen, with clear errors for wrong fields."""

import dataclasses
from typing import Any, Self

from conformance.data.errors import InputError, unknown


class Declaration:
    """Base of the frozen dataclasses that make up a case."""

    def __new__(cls, *args: Any, **given: Any) -> Self:
        fields = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
        for name in given:
            if name not in fields:
                raise unknown(f"{cls.__name__} field", name, fields)
        return super().__new__(cls)

    def _require(self, name: str, kind: Any, wanted: str) -> None:
        value = getattr(self, name)
        if not isinstance(value, kind):
            raise InputError(f"`{name}` must be {wanted}, not {type(value).__name__}")

    def _require_list(self, name: str, kind: Any, wanted: str) -> None:
        self._require(name, list | tuple, f"a list of {wanted}")
        for item in getattr(self, name):
            if not isinstance(item, kind):
                raise InputError(f"`{name}` must hold {wanted}, not {type(item).__name__}")
