"""Reading what a case file declares from its syntax tree, without running it."""

import ast
from dataclasses import dataclass
from pathlib import Path

from conformance.data.errors import InputError
from conformance.data.files import read_source
from conformance.data.pipelines import BACKEND_PREFIX, DEFAULT_PIPELINES, FLOW_PREFIX, PROBE

_PREFIXES = {"backends": BACKEND_PREFIX, "flows": FLOW_PREFIX}
_POSITIONAL = {"Case": ("model", "inputs"), "Probe": ("run", "expected")}


@dataclass(frozen=True)
class CaseCall:
    """The right side of a `case = ...`."""

    kind: str  # the name that it calls, if it calls one
    fields: dict[str, ast.expr]
    is_whole: bool  # a Case or a Probe, and no `**` hides fields


@dataclass(frozen=True)
class CaseSyntax:
    """A case file's summary, and its assignments to `case`."""

    summary: str = ""
    calls: tuple[CaseCall, ...] = ()  # the last one first, since that one counts

    @property
    def is_probe(self) -> bool:
        return any(call.kind.endswith("Probe") for call in self.calls)

    def names(self, field: str) -> tuple[str, ...] | None:
        """Return the value of a field if it is a literal list of names, and else None."""
        values = (call.fields[field] for call in self.calls if field in call.fields)
        try:
            return tuple(ast.literal_eval(next(values)))
        except (StopIteration, ValueError, TypeError):
            return None

    @property
    def likely_pipelines(self) -> tuple[str, ...]:
        """The best guess at the case's pipelines, for a file that cannot be run here."""
        own = [
            prefix + element.id
            for call in self.calls[:1]
            for field, prefix in _PREFIXES.items()
            for element in getattr(call.fields.get(field), "elts", ())
            if isinstance(element, ast.Name)
        ]
        named = (PROBE,) if self.is_probe else self.names("pipelines") or ()
        return tuple(dict.fromkeys([*named, *own])) or DEFAULT_PIPELINES

    @property
    def pipelines(self) -> tuple[str, ...] | None:
        """The case's pipelines, or None if only running the file would tell."""
        match self.calls:
            case [CaseCall("Probe"), *_]:
                return (PROBE,)
            case [CaseCall("Case", fields), *_] if fields.keys() & _PREFIXES:
                return None  # a variable need not have its function's name
            case [CaseCall("Case", fields), *_] if "pipelines" in fields:
                return self.names("pipelines")
            case [CaseCall("Case", is_whole=True), *_]:
                return DEFAULT_PIPELINES
        return None


def read_syntax(file: Path) -> CaseSyntax:
    """Parse a case file. If that fails the result is empty, and importing it will say why."""
    try:
        tree = ast.parse(read_source(file))
    except (SyntaxError, ValueError, InputError):
        return CaseSyntax()
    summary = " ".join((ast.get_docstring(tree) or "").partition("\n\n")[0].split())
    return CaseSyntax(summary, tuple(filter(None, map(case_call, reversed(tree.body)))))


def case_call(statement: ast.stmt) -> CaseCall | None:
    """Return the right side of a statement that assigns `case`, and None for any other."""
    match statement:
        case ast.Assign([ast.Name("case")], value) | ast.AnnAssign(ast.Name("case"), value=value):
            return _read_call(value)
    return None


def _read_call(value: ast.expr | None) -> CaseCall:
    match value:
        case ast.Call(ast.Name(kind) | ast.Attribute(attr=kind), args, keywords):
            fields = dict(zip(_POSITIONAL.get(kind, ()), args, strict=False))
            fields |= {keyword.arg: keyword.value for keyword in keywords if keyword.arg}
            return CaseCall(
                kind, fields, kind in _POSITIONAL and all(keyword.arg for keyword in keywords)
            )
    return CaseCall("", {}, is_whole=False)
