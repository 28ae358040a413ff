"""Source that defines the user's functions, named as `FILE.py:FUNCTION`, in another file."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from conformance.reproduce.statements import Statement, joined, needed, read_statements
from conformance.run.loading import import_roots


@dataclass(frozen=True)
class Definitions:
    """Source that defines some functions, and the names that it takes up."""

    imports: list[str]
    body: str
    names: frozenset[str]


def function_name(target: str) -> str:
    return target.rpartition(":")[2]


def copied(targets: Sequence[str], *, lean: bool) -> Definitions:
    """Copy the functions, with all that they use of the user's project.

    An installed package is still imported.
    """
    statements: list[Statement] = []
    seen: set[Path] = set()
    for target in targets:
        if file := _file_of(target):
            statements += read_statements(file, seen, _own_file)
        else:
            statements.append(_import_of(target))
    return _definitions(needed(statements, set(map(function_name, targets)), lean=lean))


def imported(targets: Sequence[str]) -> Definitions:
    """Write statements that import the functions from where they are now."""
    files = {each: _file_of(each) for each in targets}
    roots = [str(root) for file in files.values() if file for root in _roots(file)]
    lines = ["import importlib", "import sys", f"sys.path += {[*dict.fromkeys(roots)]!r}"]
    for target in targets:
        where, _, name = target.rpartition(":")
        module = Path(where).stem if where.endswith(".py") else where
        lines.append(f"{name} = importlib.import_module({module!r}).{name}")
    return _definitions(list(map(Statement.of, lines)))


def _definitions(statements: list[Statement]) -> Definitions:
    return Definitions(
        [each.text for each in statements if each.is_import],
        joined([each for each in statements if not each.is_import]),
        frozenset(name for each in statements for name in each.binds),
    )


def _import_of(target: str) -> Statement:
    module, _, name = target.rpartition(":")
    return Statement.of(f"from {module} import {name}")


def _file_of(target: str) -> Path | None:
    where = target.rpartition(":")[0]
    return (
        Path(where).resolve() if where.endswith(".py") else _own_file(where, Path("_.py").resolve())
    )


def _roots(file: Path) -> list[Path]:
    return [Path.cwd(), file.parent, *import_roots(file)]


def _own_file(module: str, importer: Path) -> Path | None:
    """Return the file of a module of the user's project, or None for an installed one."""
    name = module.lstrip(".")
    if level := len(module) - len(name):
        roots = [importer.parents[level - 1]]
    else:
        roots = [] if _is_installed(name.partition(".")[0]) else _roots(importer)
    stems = [root.joinpath(*name.split(".")) for root in roots]
    files = (file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")))
    return next(filter(Path.is_file, files), None)


def _is_installed(package: str) -> bool:
    if package in (*sys.stdlib_module_names, "torch", "conformance"):
        return True
    return bool(PathFinder.find_spec(package, [p for p in sys.path if p.endswith("-packages")]))
