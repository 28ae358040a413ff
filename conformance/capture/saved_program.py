"""An `ExportedProgram`, or a `.pt2` file, as the subject of an audit."""

import copy
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from conformance.data.errors import InputError
from conformance.data.messages import Remark
from conformance.torch_internals.names import internals

NO_EAGER_RUN = Remark(
    "an exported program has no eager run, so the audit only checks that its fields are present, "
    "that `val` is right, and that later stages keep them"
)


@cache
def load_program(path: Path) -> ExportedProgram:
    try:
        with path.open("rb") as file:
            return torch.export.load(file)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{path}: torch.export.load cannot read it: {reason}") from None


def own_copy(program: ExportedProgram) -> ExportedProgram:
    """Copy a program, so that passes can edit its graphs and runs can write its buffers."""
    parts = (program.graph_module, program.graph_signature, program.state_dict, program.constants)
    module, signature, state, constants = copy.deepcopy(parts)
    for ours, theirs in zip(module.graph.nodes, program.graph.nodes, strict=True):
        ours.name = theirs.name  # a copy renames an input that is called like a builtin
    return internals.program_updater(program)(
        module, signature, state_dict=state, constants=constants
    )


def as_model(program: ExportedProgram, args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
    """Return the program's module with its arguments, by default its example inputs."""
    if args is None and kwargs is None:
        if program.example_inputs is None:
            raise InputError(
                "the program has no example inputs; give some, as in `audit(program, (x,))`"
            )
        args, kwargs = program.example_inputs
    return program.module(), args or (), kwargs or {}
