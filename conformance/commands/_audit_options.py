"""The options that describe an audit, which `audit`, `show` and `reproduce` share."""

import ast
import re
from collections.abc import Callable, Collection
from typing import Any

import click
from click.core import ParameterSource

from conformance.commands import _shared as shared
from conformance.commands._shared import F
from conformance.data.case import Mesh, Tolerance
from conformance.data.errors import InputError
from conformance.data.options import Limits
from conformance.run.audit.criteria import Criteria
from conformance.run.audit.model import AuditedModel, audited_model
from conformance.run.loading import NamedFunction
from conformance.run.runner import Runner

_FUNCTION = "FILE.py:FUNCTION"


def _parse_settings(given: tuple[str, ...]) -> dict[str, object]:
    """Parse `NAME=VALUE` options into a dict."""
    pairs = [setting.partition("=") for setting in given]
    for name, equals, _ in pairs:
        if not (name and equals):
            raise click.BadParameter(f"write NAME=VALUE, not {name or equals!r}")
    return {name: _parse_value(text) for name, _, text in pairs}


def _parse_value(text: str) -> object:
    """Parse a Python literal, or else keep the string. `true`, `false` and `none` count too."""
    try:
        return ast.literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def _parse_mesh(text: str) -> Mesh:
    match = re.fullmatch(r"(\w+=[1-9]\d*(?:,\w+=[1-9]\d*)*)(:real)?", text)
    if not match:
        raise click.BadParameter(f"write it as dp=2,tp=4 or tp=2:real, not {text!r}")
    dims = {name: int(size) for name, size in re.findall(r"(\w+)=(\d+)", match[1])}
    return Mesh(dims, ranks="real" if match[2] else "fake")


def _parse_passes(given: tuple[str, ...]) -> dict[str, list[NamedFunction]]:
    passes: dict[str, list[NamedFunction]] = {}
    for setting in given:
        stage, _, function = setting.partition("=")
        if not (stage and ":" in function):
            raise click.BadParameter(f"write STAGE={_FUNCTION}, not {setting!r}")
        passes.setdefault(stage, []).append(NamedFunction(function))
    return passes


def _option(*names: str, read: Callable[[Any], object] = lambda given: given, **how: Any) -> Any:
    """Declare a click option whose value is converted by `read`."""

    def callback(_context: click.Context, _parameter: click.Parameter, given: Any) -> object:
        return None if given is None else read(given)

    return click.option(*names, callback=callback, **how)


# Each from `--flow` to `--context` arrives with the name and the value of a field of `Case`.
_OPTIONS = (
    shared.pipeline_option,
    _option(
        "--backend",
        "backends",
        read=lambda given: [NamedFunction(name) if ":" in name else name for name in given],
        multiple=True,
        metavar=f"NAME|{_FUNCTION}",
        help="Check this torch.compile backend; repeatable.",
    ),
    _option(
        "--flow",
        "flows",
        read=lambda given: [*map(NamedFunction, given)],
        multiple=True,
        metavar=_FUNCTION,
        help="Check each stage that this generator yields; repeatable.",
    ),
    _option(
        "--pass",
        "passes",
        read=_parse_passes,
        multiple=True,
        metavar=f"STAGE={_FUNCTION}",
        help="Run this pass on the graphs of STAGE and check it; repeatable.",
    ),
    _option("--inference", is_flag=True, help="Run under no_grad, with no backward."),
    _option("--dynamic", is_flag=True, help="Compile with dynamic=True."),
    _option(
        "--config",
        read=_parse_settings,
        multiple=True,
        metavar="NAME=VALUE",
        help="Set a torch config, such as dynamo.capture_scalar_outputs=True; repeatable.",
    ),
    _option(
        "--export-option",
        "export_options",
        read=_parse_settings,
        multiple=True,
        metavar="NAME=VALUE",
        help="Pass this argument to torch.export.export; repeatable.",
    ),
    _option(
        "--tolerance",
        read=lambda given: Tolerance(*given),
        type=click.FloatRange(min=0),
        nargs=2,
        metavar="RTOL ATOL",
        help="How far results may differ from eager.",
    ),
    _option(
        "--stage",
        "stages",
        multiple=True,
        metavar="NAME",
        help="Also run this optional stage, such as unflattened.",
    ),
    _option("--stop-after", multiple=True, metavar="STAGE", help="Skip the stages after this one."),
    _option(
        "--mesh",
        read=_parse_mesh,
        metavar="NAME=SIZE,...[:real]",
        help="Call FUNCTION with this device mesh.",
    ),
    _option(
        "--more-inputs",
        read=lambda given: [*map(NamedFunction, given)],
        multiple=True,
        metavar=_FUNCTION,
        help="Also run on the arguments that this returns; repeatable.",
    ),
    _option(
        "--context",
        read=NamedFunction,
        metavar=_FUNCTION,
        help="Run and compile inside the context manager that this returns.",
    ),
    shared.device_option,
    shared.timeout_option,
    shared.memory_option,
    shared.strict_option,
    shared.only_option,
    shared.boundary_option,
    shared.known_option,
)


def audit_options(function: F) -> F:
    """Add the options that `take_runner` and `read_audit` take."""
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def take_runner(options: dict[str, Any]) -> Runner:
    """Take the device and the limits out of `options`."""
    return Runner(options.pop("device"), Limits(options.pop("timeout"), options.pop("memory")))


def read_audit(target: str, options: dict[str, Any]) -> tuple[AuditedModel, Criteria]:
    """Return the model and the criteria that the remaining options describe."""
    names = options.keys() & {"strict", "only", "known", "accept", "boundary"}
    criteria = Criteria(**{name: options.pop(name) for name in names})
    pipelines, backends = options.pop("pipelines"), options.pop("backends")
    return audited_model(target, NamedFunction(target), pipelines, backends, options), criteria


def names_model(argument: str) -> bool:
    """Whether the argument names a model as `audit` takes one, and not a case."""
    return argument.endswith(".pt2") or (":" in argument and not argument.endswith(".py"))


def refuse_model_options(names: Collection[str]) -> None:
    """Raise if one of these options was typed for a case, which sets them in its own file."""
    context = click.get_current_context()
    for option in (param for param in context.command.params if param.name in names):
        if context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE:
            raise InputError(f"{option.opts[0]} is for a model, FILE.py:FUNCTION, and not a case")
