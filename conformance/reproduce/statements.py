"""The top-level statements of a file and of those that it imports, and which of them are needed."""

import ast
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from conformance.data.files import read_text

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
        return {each.id for each in ast.walk(self.tree) if isinstance(each, ast.Name)}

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
                yield from (s for name in names for s in _module(name, file, seen, find))
            case ast.ImportFrom():
                yield from _imported(tree, file, seen, find)
            case ast.Expr(ast.Constant()) | ast.If(ast.Compare(ast.Name("__name__"))):
                pass
            case _:
                first = min(each.lineno for each in [tree, *getattr(tree, "decorator_list", ())])
                yield Statement(tree, "\n".join(lines[first - 1 : tree.end_lineno]))


def _module(name: ast.alias, file: Path, seen: set[Path], find: Finder) -> Iterator[Statement]:
    if own := find(name.name, file):
        yield from read_statements(own, seen, find)
        bound = [name.asname] if name.asname else name.name.lstrip(".").split(".")
        yield from map(Statement.of, ["import sys", f"{' = '.join(bound)} = {_ITSELF}"])
    else:
        yield Statement.of(ast.unparse(ast.Import([name])))


def _imported(
    tree: ast.ImportFrom, file: Path, seen: set[Path], find: Finder
) -> Iterator[Statement]:
    module = "." * tree.level + (tree.module or "")
    if own := find(module, file):
        yield from read_statements(own, seen, find)
    for name in tree.names:
        inner = f"{module}.{name.name}" if tree.module else module + name.name
        if find(inner, file):
            yield from _module(ast.alias(inner, name.asname or name.name), file, seen, find)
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
    return {name for each in ast.iter_child_nodes(tree) for name in _binds(each)}


def needed(statements: list[Statement], names: set[str], *, lean: bool = False) -> list[Statement]:
    """Return the statements that define these names, with all that they depend on.

    Statements with side effects are kept too; with `lean`, only those that touch something that is
    needed.
    """
    imported = {name for each in statements if each.is_import for name in each.binds}
    modules = {name for each in statements if each.text.endswith(_ITSELF) for name in each.binds}

    def is_needed(each: Statement) -> bool:
        matters = not lean or each.is_import or each.reads & names - imported
        return bool(names & each.binds or (each.has_side_effects and matters))

    while True:
        kept = list(filter(is_needed, statements))
        used = {name for each in kept for name in each.reads | _attributes(each, modules)}
        if used <= names:
            return kept
        names = names | used


def _attributes(statement: Statement, modules: set[str]) -> set[str]:
    found = (each for each in ast.walk(statement.tree) if isinstance(each, ast.Attribute))
    return {each.attr for each in found if ast.unparse(each).partition(".")[0] in modules}


def joined(statements: list[Statement]) -> str:
    """Join statements into source, with blank lines around each definition."""
    text = ""
    for before, each in zip([None, *statements], statements, strict=False):
        if before:
            spaced = isinstance(before.tree, _DEFINITIONS) or isinstance(each.tree, _DEFINITIONS)
            text += "\n\n\n" if spaced else "\n"
        text += each.text
    return text


def sorted_imports(imports: Iterable[str]) -> str:
    """Join import statements into blocks: the standard library first, then the rest."""
    blocks = defaultdict(list)
    for line in sorted(set(imports), key=lambda line: (line.startswith("from"), line)):
        package = line.split()[1].partition(".")[0]
        blocks[package != "__future__", package not in sys.stdlib_module_names].append(line)
    return "\n\n".join("\n".join(blocks[key]) for key in sorted(blocks))


def packages(tree: ast.AST) -> set[str]:
    """Return the top-level packages that the code imports anywhere."""
    nodes = list(ast.walk(tree))
    names = [each.module or "" for each in nodes if isinstance(each, ast.ImportFrom)]
    names += (name.name for each in nodes if isinstance(each, ast.Import) for name in each.names)
    return {name.partition(".")[0] for name in names}
