"""A case file and its helpers as one text, less the harness and all that only the harness uses."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from conformance.basics.errors import InputError
from conformance.basics.files import read_text
from conformance.records.syntax import case_call

# The fields of a case or a probe that decide what torch is given.
_FIELDS = {
    *("model", "inputs", "kwargs", "passes", "mesh", "config", "run", "expected"),
    *("dynamic", "dynamic_shapes", "export_options", "inference", "context"),
}
_MESH = 'def Mesh(dims, ranks="fake"):\n    return dims'
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Source:
    imports: list[str]
    body: str  # ends by assigning `case`
    fields: frozenset[str]  # those that `case` has


@dataclass(frozen=True)
class _Statement:
    tree: ast.stmt
    text: str  # as it was written, because a script compares stack traces with its own lines

    @classmethod
    def of(cls, text: str) -> "_Statement":
        return cls(ast.parse(text).body[0], text)


def stand_alone(file: Path) -> Source:
    statements = list(_statements(file, {file}))
    declared = next((each for each in reversed(statements) if "case" in _binds(each.tree)), None)
    fields = _fields(declared, file)
    arguments = "".join(f"    {name}={text},\n" for name, text in fields.items())
    case = _Statement.of(f"case = SimpleNamespace(\n{arguments})")
    kept = _needed([case if each is declared else each for each in statements])
    imports = [each for each in kept if isinstance(each.tree, ast.Import | ast.ImportFrom)]
    for each in imports:
        if _package(each.tree) == "conformance" or _helper(_package(each.tree), file):
            raise InputError(f"{file}: a stand-alone script cannot do `{each.text}`")
    return Source(
        list(dict.fromkeys(each.text for each in imports)),
        _joined([each for each in kept if each not in imports]),
        frozenset(fields),
    )


def _statements(file: Path, seen: set[Path]) -> Iterator[_Statement]:
    lines = read_text(file).split("\n")
    for tree in ast.parse("\n".join(lines)).body:
        if isinstance(tree, ast.Import):
            yield from (_Statement.of(ast.unparse(ast.Import([name]))) for name in tree.names)
        elif isinstance(tree, ast.ImportFrom):
            yield from _imported(tree, file, seen)
        elif not (isinstance(tree, ast.Expr) and isinstance(tree.value, ast.Constant)):
            first = min(each.lineno for each in [tree, *getattr(tree, "decorator_list", ())])
            yield _Statement(tree, "\n".join(lines[first - 1 : tree.end_lineno]))


def _imported(tree: ast.ImportFrom, file: Path, seen: set[Path]) -> Iterator[_Statement]:
    helper = _helper(tree.module or "", file)
    if helper and helper not in seen:
        seen.add(helper)
        yield from _statements(helper, seen)
    for name in tree.names:
        if (tree.module, name.name, name.asname) == ("conformance", "Mesh", None):
            yield _Statement.of(_MESH)
        elif not helper:
            yield _Statement.of(ast.unparse(ast.ImportFrom(tree.module, [name], tree.level)))
        elif name.asname:
            yield _Statement.of(f"{name.asname} = {name.name}")


def _helper(module: str, file: Path) -> Path | None:
    beside = (each.with_name(f"{module}.py") for each in (file, file.resolve()))
    return next(filter(Path.is_file, beside), None) if module.startswith("_") else None


def _package(tree: ast.stmt) -> str:
    assert isinstance(tree, ast.Import | ast.ImportFrom)
    module = tree.module if isinstance(tree, ast.ImportFrom) else tree.names[0].name
    return (module or "").partition(".")[0]


def _fields(declared: _Statement | None, file: Path) -> dict[str, str]:
    text = declared.text if declared else "pass"
    call = case_call(ast.parse(text).body[0])
    if call is None or not call.is_whole:
        raise InputError(
            f"{file}: a reproducer needs `case = Case(...)` with its fields written out"
        )
    given = {name: each for name, each in call.fields.items() if name in _FIELDS}
    return {name: ast.get_source_segment(text, each) or "" for name, each in given.items()}


def _needed(statements: list[_Statement]) -> list[_Statement]:
    names = {"case"}
    while True:
        kept = [each for each in statements if _acts(each.tree) or names & _binds(each.tree)]
        used = {n.id for each in kept for n in ast.walk(each.tree) if isinstance(n, ast.Name)}
        if used <= names:
            return kept
        names |= used


def _binds(tree: ast.stmt) -> set[str]:
    if isinstance(tree, _DEFINITIONS):
        return {tree.name}
    if isinstance(tree, ast.Import | ast.ImportFrom):
        return {(name.asname or name.name).partition(".")[0] for name in tree.names}
    if isinstance(tree, ast.Assign | ast.AnnAssign):
        names = (each for each in ast.walk(tree) if isinstance(each, ast.Name))
        return {each.id for each in names if isinstance(each.ctx, ast.Store)}
    return set()


def _acts(tree: ast.stmt) -> bool:
    """It may matter although nothing names it, as a decorator that registers an op does."""
    if isinstance(tree, ast.ImportFrom) and tree.module == "__future__":
        return True
    return bool(getattr(tree, "decorator_list", ())) or not _binds(tree) - {"*"}


def _joined(statements: list[_Statement]) -> str:
    text = ""
    for before, each in zip([None, *statements], statements, strict=False):
        if before:
            spaced = isinstance(before.tree, _DEFINITIONS) or isinstance(each.tree, _DEFINITIONS)
            text += "\n\n\n" if spaced else "\n"
        text += each.text
    return text
