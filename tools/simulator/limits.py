"""Refuse what the simulated GPU cannot do, which makes the cell `unsupported` for that reason."""

from collections.abc import Callable
from typing import NoReturn


def refuse(what: str) -> NoReturn:
    # Imported late: this module is loaded while torch is, perhaps by conformance itself.
    from conformance.data.errors import UnsupportedError

    raise UnsupportedError(f"the simulated GPU cannot run {what}")


def refusing(what: str) -> Callable[..., NoReturn]:
    """Make a function that refuses, whatever its arguments."""
    return lambda *_args, **_kwargs: refuse(what)
