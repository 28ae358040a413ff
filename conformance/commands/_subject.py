"""What an audit is of, as a command line says it."""

from typing import Any

import click

from conformance.auditing.subject import Subject, Target, subject_of
from conformance.commands import _shared as shared
from conformance.commands._case_options import case_options

_backend_option = click.option(
    "--backend",
    "backends",
    metavar="NAME|FILE.py:FUNCTION",
    multiple=True,
    help="Check this torch.compile backend; repeatable.",
)


def subject_options(function: shared.F) -> shared.F:
    """`--pipeline`, `--backend`, `--flow` and the fields of `Case`, for `read_subject`."""
    return shared.pipeline_option(_backend_option(case_options(function)))


def read_subject(target: str, options: dict[str, Any]) -> Subject:
    """`options` holds all that `subject_options` gave, and nothing else."""
    fields = dict(options)
    pipelines = fields.pop("pipelines")
    backends = [Target(each) if ":" in each else each for each in fields.pop("backends")]
    return subject_of(target, Target(target), pipelines, backends, fields)
