"""`suites.toml`, which lists the suites that share a folder, so that none prunes another's."""

import os
from pathlib import Path

import msgspec

from conformance.data.files import edit_toml, read_toml

SUITES_FILE = "suites.toml"

_HEADER = "# The folders of cases that keep their snapshots here, apart from ../cases.\n"


class _File(msgspec.Struct, forbid_unknown_fields=True):
    roots: tuple[str, ...] = ()


def _listed(folder: Path) -> tuple[str, ...]:
    path = folder / SUITES_FILE
    return read_toml(path, _File).roots if path.exists() else ()


def listed_roots(folder: Path) -> list[Path]:
    return [(folder / each).resolve() for each in _listed(folder)]


def list_root(folder: Path, root: Path) -> None:
    """Note that the suite in `root` records here. The caller holds the folder's lock."""
    if root.resolve() not in [(folder.parent / "cases").resolve(), *listed_roots(folder)]:
        roots = sorted([*_listed(folder), os.path.relpath(root.resolve(), folder.resolve())])
        edit_toml(folder / SUITES_FILE, {"roots": roots}, _HEADER)
