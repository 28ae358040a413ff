"""Refuse what the simulated GPU cannot do, which makes the cell `unsupported` for that reason."""

from collections.abc import Callable
from typing import Any, NoReturn


def refuse(what: str) -> NoReturn:
    # Imported late: this module is loaded while torch is, perhaps by conformance itself.
    from conformance.data.errors import UnsupportedError

    raise UnsupportedError(f"the simulated GPU cannot run {what}")


def refusing(what: str) -> Callable[..., NoReturn]:
    """Make a function that refuses, whatever its arguments."""
    return lambda *_args, **_kwargs: refuse(what)


def refuse_aot_inductor(inductor: Any) -> None:
    """Refuse AOTInductor: a package loads machine code itself, so no interpreter can stand in."""
    inductor.aoti_compile_and_package = refusing("a package of AOTInductor")
