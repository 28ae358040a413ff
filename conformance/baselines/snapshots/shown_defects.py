"""`defects.cpu-2.13.toml` and the like, which say what known defects each recorded cell shows.

A snapshot says which rows are wrong, but not whose fault that is. With these files, a run can
select the cells of one defect, and count those in which it has been fixed.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from conformance.data.files import read_text, read_toml, write_atomically
from conformance.data.results import Cell

ShownDefects = dict[str, dict[str, tuple[str, ...]]]  # slugs, by case and pipeline

FILES = "defects.*-*.*.toml"
_HEADER = "# The known defects that each cell shows. An update of the snapshots writes this file.\n"


def shown_file(folder: Path, key: str) -> Path:
    return folder / f"defects.{key}.toml"


def shown_files(folder: Path) -> dict[str, Path]:
    """Return the folder's files by environment."""
    return {path.stem.removeprefix("defects."): path for path in sorted(folder.glob(FILES))}


def read_shown(folder: Path) -> dict[str, ShownDefects]:
    return {key: read_toml(path, ShownDefects) for key, path in shown_files(folder).items()}


def record_shown(folder: Path, key: str, cells: Iterable[Cell]) -> None:
    """Note the defects of these cells, and keep those of the others. The caller holds the lock."""
    path = shown_file(folder, key)
    shown = read_toml(path, ShownDefects) if path.exists() else {}
    for cell in cells:
        slugs = {each.known for each in cell.findings if each.known}
        shown.setdefault(cell.case, {})[cell.pipeline] = tuple(sorted(slugs))
    lines = [_line(case, shown[case]) for case in sorted(shown) if (folder / case).is_dir()]
    text = _HEADER + "".join(lines)
    if text != (read_text(path) if path.exists() else _HEADER):
        write_atomically(path, text)


def _line(case: str, slugs: Mapping[str, tuple[str, ...]]) -> str:
    cells = ", ".join(f"{_quoted(each)} = {json.dumps(slugs[each])}" for each in sorted(slugs))
    return f"{_quoted(case)} = {{ {cells} }}\n"


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
