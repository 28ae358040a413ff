"""What the simulated GPU cannot do. It raises, and the cell is `unsupported` for that reason."""

from collections.abc import Callable
from typing import Any, NoReturn


def refuse(what: str) -> NoReturn:
    # Imported late: this module is loaded while torch is, perhaps by conformance itself.
    from conformance.basics.errors import UnsupportedError

    raise UnsupportedError(f"the simulated GPU cannot run {what}")


def refusing(what: str) -> Callable[..., NoReturn]:
    """A function that takes any arguments, and refuses."""
    return lambda *_args, **_kwargs: refuse(what)


def refuse_aot_inductor(inductor: Any) -> None:
    """A package loads its kernels' machine code itself, so no interpreter can stand in."""
    inductor.aoti_compile_and_package = refusing("a package of AOTInductor")
