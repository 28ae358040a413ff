"""The two lists that an update keeps beside the snapshots.

`defects.cpu-2.13.toml` and the like name the known defects that each cell shows. A snapshot says
which rows are wrong, but not whose fault that is. With these files, a run can select the cells of
one defect, and count those in which it has been fixed.

`suites.toml` names the suites that share the folder, so that none prunes another's snapshots.
"""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
import tomlkit
from tomlkit.items import KeyType, SingleKey

from conformance.data.files import edit_toml, read_toml, write_atomically
from conformance.data.results import Cell

ShownDefects = dict[str, dict[str, tuple[str, ...]]]  # slugs, by case and pipeline

SHOWN_FILES = "defects.*-*.*.toml"
SUITES_FILE = "suites.toml"
_SHOWN = "# The known defects that each cell shows. An update of the snapshots writes this file.\n"
_SUITES = "# The folders of cases that keep their snapshots here, apart from ../cases.\n"


def shown_file(folder: Path, key: str) -> Path:
    return folder / f"defects.{key}.toml"


def shown_keys(folder: Path) -> list[str]:
    """Return the environments that have a list of defects here."""
    return [path.stem.removeprefix("defects.") for path in sorted(folder.glob(SHOWN_FILES))]


def read_shown(folder: Path) -> dict[str, ShownDefects]:
    return {key: read_toml(shown_file(folder, key), ShownDefects) for key in shown_keys(folder)}


def record_shown(folder: Path, key: str, cells: Iterable[Cell]) -> None:
    """Note the defects of these cells, and keep those of the others. The caller holds the lock."""
    path = shown_file(folder, key)
    old = read_toml(path, ShownDefects) if path.exists() else {}
    shown = {case: dict(old[case]) for case in old}
    for cell in cells:
        slugs = {finding.known for finding in cell.findings if finding.known}
        shown.setdefault(cell.case, {})[cell.pipeline] = tuple(sorted(slugs))
    shown = {case: shown[case] for case in sorted(shown) if (folder / case).is_dir()}
    if shown != old:
        write_atomically(path, _SHOWN + _one_line_per_case(shown))


def _one_line_per_case(shown: ShownDefects) -> str:
    document = tomlkit.document()
    for case, by_pipeline in shown.items():
        table = tomlkit.inline_table().add(tomlkit.ws(" "))
        for pipeline, slugs in sorted(by_pipeline.items()):
            table.add(SingleKey(pipeline, KeyType.Basic), list(slugs))
        document.add(SingleKey(case, KeyType.Basic), table.add(tomlkit.ws(" ")))
    return document.as_string()


class _Suites(msgspec.Struct, forbid_unknown_fields=True):
    roots: tuple[str, ...] = ()


def _read_roots(folder: Path) -> tuple[str, ...]:
    path = folder / SUITES_FILE
    return read_toml(path, _Suites).roots if path.exists() else ()


def listed_roots(folder: Path) -> list[Path]:
    return [(folder / root).resolve() for root in _read_roots(folder)]


def list_root(folder: Path, root: Path) -> None:
    """Note that the suite in `root` records here. The caller holds the folder's lock."""
    if root.resolve() not in [(folder.parent / "cases").resolve(), *listed_roots(folder)]:
        roots = sorted([*_read_roots(folder), os.path.relpath(root.resolve(), folder.resolve())])
        edit_toml(folder / SUITES_FILE, {"roots": roots}, _SUITES)
