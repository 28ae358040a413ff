"""Copying the user's code into another file: the top-level statements that it needs, as written.

`copy_functions` copies a model's or a pass's function into a case file, and `copy_case` copies a
case file into a script. Both put the user's own modules in the place of their imports.
"""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from conformance.baselines.syntax import case_call
from conformance.data.errors import InputError
from conformance.data.files import read_text
from conformance.reproduce.model_source import bracket
from conformance.run.loading import import_roots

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
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_ITSELF = "sys.modules[__name__]"  # what a module is, once its statements have been taken in

Finder = Callable[[str, Path], Path | None]
"""The file to take in for an import of this module from that file, if any."""


@dataclass(frozen=True)
class Statement:
    """A top-level statement, with its source."""

    tree: ast.stmt
    text: str  # as it was written, because a script compares stack traces with its own lines

    @classmethod
    def of(cls, text: str) -> "Statement":
        return cls(ast.parse(text).body[0], text)

    @property
    def is_import(self) -> bool:
        return isinstance(self.tree, ast.Import | ast.ImportFrom)

    @property
    def binds(self) -> set[str]:
        return _binds(self.tree)

    @property
    def reads(self) -> set[str]:
        return {node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)}

    @property
    def has_side_effects(self) -> bool:
        """Whether it may matter although nothing names it, as one that registers an op does."""
        if isinstance(self.tree, ast.ImportFrom) and self.tree.module == "__future__":
            return True
        is_plain = self.is_import or isinstance(
            self.tree, (*_DEFINITIONS, ast.Assign, ast.AnnAssign)
        )
        decorators = getattr(self.tree, "decorator_list", ())
        return bool(decorators) or not is_plain or not self.binds - {"*"}


def read_statements(file: Path, seen: set[Path], find: Finder) -> Iterator[Statement]:
    """Yield a file's statements, with the files that `find` gives in place of their imports.

    A file that is in `seen` yields nothing.
    """
    if file in seen:
        return
    seen.add(file)
    lines = read_text(file).split("\n")
    for tree in ast.parse("\n".join(lines)).body:
        match tree:
            case ast.Import(names):
                yield from (s for name in names for s in _read_module(name, file, seen, find))
            case ast.ImportFrom():
                yield from _read_from_import(tree, file, seen, find)
            case ast.Expr(ast.Constant()) | ast.If(ast.Compare(ast.Name("__name__"))):
                pass
            case _:
                first = min(node.lineno for node in [tree, *getattr(tree, "decorator_list", ())])
                yield Statement(tree, "\n".join(lines[first - 1 : tree.end_lineno]))


def _read_module(name: ast.alias, file: Path, seen: set[Path], find: Finder) -> Iterator[Statement]:
    if own := find(name.name, file):
        yield from read_statements(own, seen, find)
        bound = [name.asname] if name.asname else name.name.lstrip(".").split(".")
        yield from map(Statement.of, ["import sys", f"{' = '.join(bound)} = {_ITSELF}"])
    else:
        yield Statement.of(ast.unparse(ast.Import([name])))


def _read_from_import(
    tree: ast.ImportFrom, file: Path, seen: set[Path], find: Finder
) -> Iterator[Statement]:
    module = "." * tree.level + (tree.module or "")
    if own := find(module, file):
        yield from read_statements(own, seen, find)
    for name in tree.names:
        inner = f"{module}.{name.name}" if tree.module else module + name.name
        if find(inner, file):
            yield from _read_module(ast.alias(inner, name.asname or name.name), file, seen, find)
        elif not own:
            yield Statement.of(ast.unparse(ast.ImportFrom(tree.module, [name], tree.level)))
        elif name.asname:
            yield Statement.of(f"{name.asname} = {name.name}")


def _binds(tree: ast.AST) -> set[str]:
    match tree:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            return {name}
        case ast.alias(name, other):
            return {(other or name).partition(".")[0]}
        case ast.comprehension():
            return set()
    return {name for child in ast.iter_child_nodes(tree) for name in _binds(child)}


def keep_needed(
    statements: list[Statement], names: set[str], *, lean: bool = False
) -> list[Statement]:
    """Return the statements that define these names, with all that they depend on.

    Statements with side effects are kept too; with `lean`, only those that touch something that is
    needed.
    """
    imported = {name for statement in statements if statement.is_import for name in statement.binds}
    modules = {
        name
        for statement in statements
        if statement.text.endswith(_ITSELF)
        for name in statement.binds
    }

    def is_needed(statement: Statement) -> bool:
        matters = not lean or statement.is_import or statement.reads & names - imported
        return bool(names & statement.binds or (statement.has_side_effects and matters))

    while True:
        kept = list(filter(is_needed, statements))
        used = {
            name for statement in kept for name in statement.reads | _attributes(statement, modules)
        }
        if used <= names:
            return kept
        names = names | used


def _attributes(statement: Statement, modules: set[str]) -> set[str]:
    found = (node for node in ast.walk(statement.tree) if isinstance(node, ast.Attribute))
    return {node.attr for node in found if ast.unparse(node).partition(".")[0] in modules}


def _join(statements: list[Statement]) -> str:
    """Join statements into source, with blank lines around each definition."""
    text = ""
    for before, statement in zip([None, *statements], statements, strict=False):
        if before:
            spaced = isinstance(before.tree, _DEFINITIONS) or isinstance(
                statement.tree, _DEFINITIONS
            )
            text += "\n\n\n" if spaced else "\n"
        text += statement.text
    return text


def sort_imports(imports: Iterable[str]) -> str:
    """Join import statements into blocks: the standard library first, then the rest."""
    blocks = defaultdict(list)
    for line in sorted(set(imports), key=lambda line: (line.startswith("from"), line)):
        package = line.split()[1].partition(".")[0]
        blocks[package != "__future__", package not in sys.stdlib_module_names].append(line)
    return "\n\n".join("\n".join(blocks[key]) for key in sorted(blocks))


def packages(tree: ast.AST) -> set[str]:
    """Return the top-level packages that the code imports anywhere."""
    nodes = list(ast.walk(tree))
    names = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    names += (name.name for node in nodes if isinstance(node, ast.Import) for name in node.names)
    return {name.partition(".")[0] for name in names}


@dataclass(frozen=True)
class Definitions:
    """Source that defines some functions, and the names that it takes up."""

    imports: list[str]
    body: str
    names: frozenset[str]

    @classmethod
    def of(cls, statements: list[Statement]) -> "Definitions":
        return cls(
            [statement.text for statement in statements if statement.is_import],
            _join([statement for statement in statements if not statement.is_import]),
            frozenset(name for statement in statements for name in statement.binds),
        )


def function_name(target: str) -> str:
    return target.rpartition(":")[2]


def copy_functions(targets: Sequence[str], *, lean: bool) -> Definitions:
    """Copy the functions, named as `FILE.py:FUNCTION`, with what they use of the project.

    An installed package is still imported.
    """
    statements: list[Statement] = []
    seen: set[Path] = set()
    for target in targets:
        if file := _file_of(target):
            statements += read_statements(file, seen, _own_file)
        else:
            module, _, name = target.rpartition(":")
            statements.append(Statement.of(f"from {module} import {name}"))
    kept = keep_needed(statements, set(map(function_name, targets)), lean=lean)
    return Definitions.of(kept)


def _file_of(target: str) -> Path | None:
    where = target.rpartition(":")[0]
    return (
        Path(where).resolve() if where.endswith(".py") else _own_file(where, Path("_.py").resolve())
    )


def _own_file(module: str, importer: Path) -> Path | None:
    """Return the file of a module of the user's project, or None for an installed one."""
    name = module.lstrip(".")
    if level := len(module) - len(name):
        roots = [importer.parents[level - 1]]
    elif _is_installed(name.partition(".")[0]):
        return None
    else:
        roots = [Path.cwd(), importer.parent, *import_roots(importer)]
    stems = [root.joinpath(*name.split(".")) for root in roots]
    files = (file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")))
    return next(filter(Path.is_file, files), None)


def _is_installed(package: str) -> bool:
    if package in (*sys.stdlib_module_names, "torch", "conformance"):
        return True
    return bool(PathFinder.find_spec(package, [p for p in sys.path if p.endswith("-packages")]))


@dataclass(frozen=True)
class CaseSource:
    """The part of a script that comes from the case file, and what is known about it."""

    code: Definitions  # ends by assigning `case`
    fields: frozenset[str]  # those that `case` has
    is_module: bool  # the model is plainly an `nn.Module`
    procedures: frozenset[str]  # the functions that plainly return nothing
    files: frozenset[Path]  # those that it was made from


def copy_case(file: Path) -> CaseSource:
    """Join a case file with its helpers, and keep only what decides what torch is given."""
    files: set[Path] = set()
    statements = [
        Statement.of(_REPLACED.sub(lambda match: _STAND_INS[match[1]], statement.text))
        for statement in read_statements(file, files, _find_helper)
    ]
    declared = next(
        (statement for statement in reversed(statements) if "case" in statement.binds), None
    )
    fields = _read_fields(declared, file)
    arguments = [f"{name}={text}" for name, text in fields.items()]
    case = Statement.of(bracket("case = SimpleNamespace(", arguments))
    kept = keep_needed(
        [case if statement is declared else statement for statement in statements], {"case"}
    )
    for statement in kept:
        if statement.is_import and "conformance" in packages(statement.tree):
            raise InputError(f"{file}: a stand-alone script cannot do `{statement.text}`")
    return CaseSource(
        Definitions.of(kept),
        frozenset(fields),
        any(
            statement.text.startswith(f"class {fields.get('model')}(torch.nn.Module)")
            for statement in kept
        ),
        frozenset(
            name for statement in kept if _returns_nothing(statement) for name in statement.binds
        ),
        frozenset(path.resolve() for path in files),
    )


def _find_helper(module: str, file: Path) -> Path | None:
    """Return the file of an imported module, if it is a `_helper.py` beside the case."""
    beside = (path.with_name(f"{module}.py") for path in (file, file.resolve()))
    return next(filter(Path.is_file, beside), None) if module.startswith("_") else None


def _returns_nothing(statement: Statement) -> bool:
    returns = (node for node in ast.walk(statement.tree) if isinstance(node, ast.Return))
    return statement.text.startswith("def ") and not any(node.value for node in returns)


def _read_fields(declared: Statement | None, file: Path) -> dict[str, str]:
    """Return the source of each argument of `Case(...)` that the script needs."""
    text = declared.text if declared else "pass"
    call = case_call(ast.parse(text).body[0])
    if call is None or not call.is_whole:
        raise InputError(
            f"{file}: a reproducer needs `case = Case(...)` with its fields written out"
        )
    given = {name: value for name, value in call.fields.items() if name in _FIELDS}
    return {name: ast.get_source_segment(text, value) or "" for name, value in given.items()}
