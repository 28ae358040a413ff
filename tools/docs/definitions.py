"""Describe the package's classes and functions from their source, so that torch is not imported.

A field is described by the comment at the end of its line, or by the `#:` comment above it.
"""

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from conformance.data.errors import InputError
from conformance.data.files import read_text
from tools.docs.markdown import table

PACKAGE = Path("conformance")


@dataclass(frozen=True)
class Definition:
    """A class or a function at the top of a module."""

    tree: ast.ClassDef | ast.FunctionDef
    module: ast.Module
    lines: list[str]

    @property
    def docstring(self) -> str:
        return ast.get_docstring(self.tree) or ""


def find(place: str) -> Definition:
    """Return the definition at a place such as `data/case.py:Node`."""
    file, name = place.split(":")
    text = read_text(PACKAGE / file)
    module = ast.parse(text)
    for tree in module.body:
        if isinstance(tree, ast.ClassDef | ast.FunctionDef) and tree.name == name:
            return Definition(tree, module, text.splitlines())
    raise InputError(f"{PACKAGE / file} does not define {name}")


def describe_python(place: str) -> str:
    """Return a function's signature and docstring, or a class's docstring and attributes."""
    definition = find(place)
    if isinstance(definition.tree, ast.FunctionDef):
        return f"```python\n{_signature(definition.tree)}\n```\n\n{definition.docstring}"
    rows = [_row(definition, field, ast.unparse(field.target)) for field in _fields(definition)]
    rows += _property_rows(definition)
    if not rows:
        return definition.docstring
    return f"{definition.docstring}\n\n{table(['name', 'type', ''], rows)}"


def describe_stored(place: str, without: tuple[str, ...] = ()) -> str:
    """Return a class's docstring, and the keys under which a file holds its fields."""
    definition = find(place)
    fields = {_stored_key(field): field for field in _fields(definition)}
    rows = [_row(definition, field, key) for key, field in fields.items() if key not in without]
    return f"{definition.docstring}\n\n{table(['key', 'type', ''], rows)}"


def describe_method(place: str, name: str) -> str:
    """Return a method's signature and docstring."""
    method = next(method for method in _methods(find(place)) if method.name == name)
    return f"```python\n{_signature(method)}\n```\n\n{ast.get_docstring(method)}"


def _signature(function: ast.FunctionDef) -> str:
    """Return the names of the parameters, with their defaults."""
    parameters = function.args
    for parameter in (*parameters.args, *parameters.kwonlyargs):
        parameter.annotation = None
    one_line = f"{function.name}({ast.unparse(parameters).removeprefix('self').lstrip(', ')})"
    return textwrap.fill(one_line, 100, subsequent_indent="    ")


def _fields(definition: Definition) -> Iterator[ast.AnnAssign]:
    """Yield a class's fields, and then those of its bases in the same module."""
    assert isinstance(definition.tree, ast.ClassDef)
    bases = {ast.unparse(base) for base in definition.tree.bases}
    classes = (tree for tree in definition.module.body if isinstance(tree, ast.ClassDef))
    for tree in (definition.tree, *(tree for tree in classes if tree.name in bases)):
        for node in tree.body:
            if isinstance(node, ast.AnnAssign) and not _is_marker(node):
                yield node


def _is_marker(field: ast.AnnAssign) -> bool:
    return ast.unparse(field.annotation).startswith(("KW_ONLY", "ClassVar"))


def _stored_key(field: ast.AnnAssign) -> str:
    """Return the name that msgspec's `field(name=...)` gives, or else the attribute's."""
    keywords = field.value.keywords if isinstance(field.value, ast.Call) else []
    renamed = (ast.literal_eval(keyword.value) for keyword in keywords if keyword.arg == "name")
    return str(next(renamed, ast.unparse(field.target)))


def _row(definition: Definition, field: ast.AnnAssign, name: str) -> list[str]:
    return [f"`{name}`", _type_text(field.annotation), _comment(definition.lines, field)]


def _type_text(annotation: ast.expr) -> str:
    text = re.sub(r"Annotated\[(.*), msgspec.Meta\(.*?\)\]", r"\1", ast.unparse(annotation))
    return "`{}`".format(text.replace("|", r"\|"))


def _comment(lines: list[str], field: ast.AnnAssign) -> str:
    if beside := lines[field.lineno - 1].partition("  # ")[2]:
        return beside
    upwards = (line.strip() for line in reversed(lines[: field.lineno - 1]))
    above = list(takewhile(lambda line: line.startswith("#: "), upwards))
    return " ".join(line.removeprefix("#: ") for line in reversed(above))


def _property_rows(definition: Definition) -> Iterator[list[str]]:
    for method in _methods(definition):
        is_property = "property" in map(ast.unparse, method.decorator_list)
        if is_property and method.returns and (docstring := ast.get_docstring(method)):
            yield [f"`{method.name}`", _type_text(method.returns), docstring]


def _methods(definition: Definition) -> list[ast.FunctionDef]:
    return [node for node in definition.tree.body if isinstance(node, ast.FunctionDef)]
