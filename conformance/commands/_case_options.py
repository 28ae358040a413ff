"""The fields of `Case` that fit on a command line."""

import ast
import re
from collections.abc import Callable
from typing import Any

import click

from conformance.auditing.subject import Target
from conformance.commands._shared import F
from conformance.spec.case import Mesh, Tolerance


def _settings(given: tuple[str, ...]) -> dict[str, object]:
    pairs = [each.partition("=") for each in given]
    for name, equals, _ in pairs:
        if not (name and equals):
            raise click.BadParameter(f"write NAME=VALUE, not {name or equals!r}")
    return {name: _value(text) for name, _, text in pairs}


def _value(text: str) -> object:
    """A Python literal, or else a string. As a string, `false` would be true."""
    try:
        return ast.literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def _mesh(text: str) -> Mesh:
    match = re.fullmatch(r"(\w+=[1-9]\d*(?:,\w+=[1-9]\d*)*)(:real)?", text)
    if not match:
        raise click.BadParameter(f"write it as dp=2,tp=4 or tp=2:real, not {text!r}")
    dims = {name: int(size) for name, size in re.findall(r"(\w+)=(\d+)", match[1])}
    return Mesh(dims, ranks="real" if match[2] else "fake")


def _passes(given: tuple[str, ...]) -> dict[str, list[Target]]:
    passes: dict[str, list[Target]] = {}
    for each in given:
        stage, _, function = each.partition("=")
        if not (stage and ":" in function):
            raise click.BadParameter(f"write STAGE={_FUNCTION}, not {each!r}")
        passes.setdefault(stage, []).append(Target(function))
    return passes


def _option(*names: str, read: Callable[[Any], object] = lambda given: given, **how: Any) -> Any:
    def callback(_context: click.Context, _parameter: click.Parameter, given: Any) -> object:
        return None if given is None else read(given)

    return click.option(*names, callback=callback, **how)


_FUNCTION = "FILE.py:FUNCTION"
_OPTIONS = (
    _option(
        "--flow",
        "flows",
        read=lambda given: [*map(Target, given)],
        multiple=True,
        metavar=_FUNCTION,
        help="Check each stage that this generator yields; repeatable.",
    ),
    _option(
        "--pass",
        "passes",
        read=_passes,
        multiple=True,
        metavar=f"STAGE={_FUNCTION}",
        help="Check this pass on that stage's graphs; repeatable.",
    ),
    _option("--inference", is_flag=True, help="Run under no_grad, with no backward."),
    _option("--dynamic", is_flag=True, help="Compile with dynamic=True."),
    _option(
        "--config",
        read=_settings,
        multiple=True,
        metavar="NAME=VALUE",
        help="Such as dynamo.capture_scalar_outputs=True; repeatable.",
    ),
    _option(
        "--export-option",
        "export_options",
        read=_settings,
        multiple=True,
        metavar="NAME=VALUE",
        help="An argument for torch.export.export; repeatable.",
    ),
    _option(
        "--tolerance",
        read=lambda given: Tolerance(*given),
        type=click.FloatRange(min=0),
        nargs=2,
        metavar="RTOL ATOL",
        help="How far results may be from eager's.",
    ),
    _option("--stage", "stages", multiple=True, metavar="NAME", help="Add this optional stage."),
    _option("--stop-after", multiple=True, metavar="STAGE", help="Leave out the later stages."),
    _option(
        "--mesh",
        read=_mesh,
        metavar="NAME=SIZE,...[:real]",
        help="Call FUNCTION with this device mesh.",
    ),
    _option(
        "--more-inputs",
        read=lambda given: [*map(Target, given)],
        multiple=True,
        metavar=_FUNCTION,
        help="Also run on the arguments that this returns; repeatable.",
    ),
    _option(
        "--context",
        read=Target,
        metavar=_FUNCTION,
        help="Run and compile inside the context manager that this returns.",
    ),
)


def case_options(function: F) -> F:
    """Each arrives as a keyword argument with the name and the value of its field."""
    for option in reversed(_OPTIONS):
        function = option(function)
    return function
