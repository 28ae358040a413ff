"""What an audit is of, as a command line says it."""

from collections.abc import Collection
from typing import Any

import click
from click.core import ParameterSource

from conformance.auditing.subject import Subject, Target, subject_of
from conformance.basics.errors import InputError
from conformance.commands import _shared as shared
from conformance.commands._case_options import case_options

_backend_option = click.option(
    "--backend",
    "backends",
    metavar="NAME|FILE.py:FUNCTION",
    multiple=True,
    help="Check this torch.compile backend; repeatable.",
)


def audit_options(function: shared.F) -> shared.F:
    """What is audited, for `read_subject`; then the device, the limits and the known defects."""
    function = shared.memory_option(shared.strict_option(shared.known_option(function)))
    function = shared.device_option(shared.timeout_option(function))
    return shared.pipeline_option(_backend_option(case_options(function)))


def read_subject(target: str, options: dict[str, Any]) -> Subject:
    """`options` holds `--pipeline`, `--backend` and the fields of `Case`, and nothing else."""
    fields = dict(options)
    pipelines = fields.pop("pipelines")
    backends = [Target(each) if ":" in each else each for each in fields.pop("backends")]
    return subject_of(target, Target(target), pipelines, backends, fields)


def names_model(argument: str) -> bool:
    """As `audit` takes one, and not a case, by its id or its file."""
    return argument.endswith(".pt2") or (":" in argument and not argument.endswith(".py"))


def refuse_model_options(names: Collection[str]) -> None:
    """A case says such things in its own file."""
    context = click.get_current_context()
    for option in (each for each in context.command.params if each.name in names):
        if context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE:
            raise InputError(f"{option.opts[0]} is for a model, FILE.py:FUNCTION, and not a case")
