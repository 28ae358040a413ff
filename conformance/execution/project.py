"""The folders from which a case, or a model to audit, imports the project that it sits in."""

import sys
from collections.abc import Iterator
from pathlib import Path

_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")


def add_project(file: Path) -> None:
    """Last on the path, so that nothing in the project shadows an installed module."""
    for folder in map(str, import_roots(file.resolve())):
        if folder not in sys.path:
            sys.path.append(folder)


def import_roots(file: Path) -> Iterator[Path]:
    """Nearest first: the folder above its package or its `cases`, the project's root and `src`."""
    for folder in file.parents:
        if _is_package(folder) and not _is_package(folder.parent):
            yield folder.parent
        if any((folder / name).exists() for name in _MARKERS):
            yield from filter(Path.is_dir, (folder, folder / "src"))
            return
        if folder.name == "cases":
            yield folder.parent


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()
