"""The several names that symbolic links give to one path."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path


def path_aliases(path: Path) -> Iterator[Path]:
    """Yield the absolute path, then the path with one more link followed each time.

    The outermost link is followed first.
    """
    path = _without_dots(path if path.is_absolute() else _here() / path)
    yield path
    # A link to nothing, or a circle of links, leads to no other name.
    if path.exists() and (link := next(filter(Path.is_symlink, [*path.parents[::-1], path]), None)):
        yield from path_aliases(link.parent / link.readlink() / path.relative_to(link))


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    """Whether the path is inside one of the folders, under any name of either."""
    outer = [name for folder in folders for name in path_aliases(folder)]
    return any(any(map(name.is_relative_to, outer)) for name in path_aliases(path))


def _here() -> Path:
    """Return the current folder as the shell names it, with the links that `getcwd` resolves."""
    shell = Path(os.environ.get("PWD", ""))
    return shell if shell.is_absolute() and shell.is_dir() and shell.samefile(".") else Path.cwd()


def _without_dots(path: Path) -> Path:
    """Remove each `..` as the system does: after a link, it leaves the link's target."""
    last = next((folder for folder in (path, *path.parents) if folder.name == ".."), None)
    return Path(os.path.realpath(last)) / path.relative_to(last) if last else path
