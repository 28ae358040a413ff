"""Turning a case file and its helpers into source that does not need the harness."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

from conformance.baselines.syntax import case_call
from conformance.data.errors import InputError
from conformance.reproduce.model_source import bracketed
from conformance.reproduce.statements import Statement, joined, needed, packages, read_statements

# The fields of a case or a probe that decide what torch is given.
_FIELDS = {
    *("model", "inputs", "kwargs", "passes", "mesh", "config", "run", "expected"),
    *("dynamic", "dynamic_shapes", "export_options", "inference", "context", "backends", "flows"),
}
_STAND_INS = {
    "Mesh": 'def Mesh(dims, ranks="fake"): return dims',
    "Stage": "def Stage(name, artifact, exact=True): return name, artifact",
}
_REPLACED = re.compile(rf"(?m)from conformance import ({'|'.join(_STAND_INS)})$")


@dataclass(frozen=True)
class StandAloneSource:
    """The part of a script that comes from the case file, and what is known about it."""

    imports: list[str]
    body: str  # ends by assigning `case`
    fields: frozenset[str]  # those that `case` has
    is_module: bool  # the model is plainly an `nn.Module`
    procedures: frozenset[str]  # the functions that plainly return nothing
    files: frozenset[Path]  # those that it was made from


def stand_alone(file: Path) -> StandAloneSource:
    """Join a case file with its helpers, and keep only what decides what torch is given."""
    files: set[Path] = set()
    statements = [
        Statement.of(_REPLACED.sub(lambda match: _STAND_INS[match[1]], each.text))
        for each in read_statements(file, files, _helper)
    ]
    declared = next((each for each in reversed(statements) if "case" in each.binds), None)
    fields = _fields(declared, file)
    arguments = [f"{name}={text}" for name, text in fields.items()]
    case = Statement.of(bracketed("case = SimpleNamespace(", arguments))
    kept = needed([case if each is declared else each for each in statements], {"case"})
    imports = [each for each in kept if each.is_import]
    for each in imports:
        if "conformance" in packages(each.tree):
            raise InputError(f"{file}: a stand-alone script cannot do `{each.text}`")
    return StandAloneSource(
        list(dict.fromkeys(each.text for each in imports)),
        joined([each for each in kept if not each.is_import]),
        frozenset(fields),
        any(each.text.startswith(f"class {fields.get('model')}(torch.nn.Module)") for each in kept),
        frozenset(name for each in kept if _returns_nothing(each) for name in each.binds),
        frozenset(each.resolve() for each in files),
    )


def _helper(module: str, file: Path) -> Path | None:
    """Return the file of an imported module, if it is a `_helper.py` beside the case."""
    beside = (each.with_name(f"{module}.py") for each in (file, file.resolve()))
    return next(filter(Path.is_file, beside), None) if module.startswith("_") else None


def _returns_nothing(statement: Statement) -> bool:
    returns = (each for each in ast.walk(statement.tree) if isinstance(each, ast.Return))
    return statement.text.startswith("def ") and not any(each.value for each in returns)


def _fields(declared: Statement | None, file: Path) -> dict[str, str]:
    """Return the source of each argument of `Case(...)` that the script needs."""
    text = declared.text if declared else "pass"
    call = case_call(ast.parse(text).body[0])
    if call is None or not call.is_whole:
        raise InputError(
            f"{file}: a reproducer needs `case = Case(...)` with its fields written out"
        )
    given = {name: each for name, each in call.fields.items() if name in _FIELDS}
    return {name: ast.get_source_segment(text, each) or "" for name, each in given.items()}
