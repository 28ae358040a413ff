"""The files of one cell: a base text, and what overrides it for some environments."""

import glob
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from conformance.baselines.snapshots.differences import (
    Difference,
    differences_text,
    parse_differences,
)
from conformance.baselines.snapshots.folder import snapshot_files
from conformance.data.errors import InputError
from conformance.data.files import read_text, write_atomically

# A file wraps its long rows. They are joined again when it is read.
_WIDTH = 120
_CONTINUES = "        ↪"
_BREAK = re.compile(r"\n *↪")
# Where a line may end, best first. The spaces go to the next line, where no editor strips them.
_PLACES = [
    re.compile(pattern)
    for pattern in (r"(?<=\S)  (\||!!) ", r"(?<=\S) (<|from) ", r"(?<=[,:]) ", r"(?<=\S) ")
]


@dataclass(frozen=True)
class CellFiles:
    """The snapshots of one cell, for all environments.

    An environment reads its own whole file, else the base with its difference, else the base. Whole
    files are format 1's overrides. An update also writes them while it replaces the base.
    """

    stem: Path  # <folder>/<case>/<pipeline>
    base: str | None
    differences: Mapping[str, Difference]
    whole: Mapping[str, str]

    @classmethod
    def read(cls, stem: Path) -> "CellFiles":
        found = snapshot_files(stem.parent, f"{glob.escape(stem.name)}.*.txt")
        whole = {
            file.key: read_snapshot(file.path) or ""
            for file in found
            if file.key and file.pipeline == stem.name
        }
        return cls(stem, read_snapshot(base_path(stem)), _read_differences(_diff_path(stem)), whole)

    @property
    def overridden(self) -> set[str]:
        """The environments that have a difference or a whole file of their own."""
        return {*self.differences, *self.whole}

    def text_if_intact(self, key: str) -> str | None:
        """Return an environment's text, or None if it has none or its difference does not apply."""
        if key in self.whole:
            return self.whole[key]
        if key in self.differences:
            return self.differences[key].applied_to(self.base or "")
        return self.base

    def text(self, key: str) -> str | None:
        """Return an environment's text, and raise if its difference does not apply to the base."""
        text = self.text_if_intact(key)
        if text is not None or key not in self.differences:
            return text
        raise InputError(
            f"{_diff_path(self.stem)}: the difference for {key} does not apply to "
            f"{base_path(self.stem).name}, so one of them was edited by hand. Restore it, "
            f"or delete the difference and record {key} again"
        )

    def replace_with(self, base: str | None, overrides: Mapping[str, str]) -> None:
        """Write a new base and new overrides, in an order that is safe to interrupt.

        After every single step, each environment reads either its old text or its new one.
        """
        whole = set(self.whole)
        if base != self.base:
            # No difference applies to both bases, so whole files stand in for a moment.
            for key in sorted({*overrides, *self.differences}):
                _write(_whole_path(self.stem, key), overrides.get(key) or base or "")
                whole.add(key)
        if base is not None:
            _write(base_path(self.stem), base)
        differences = {key: Difference.between(base or "", text) for key, text in overrides.items()}
        if differences:
            _write(_diff_path(self.stem), differences_text(differences))
        else:
            _diff_path(self.stem).unlink(missing_ok=True)
        for key in sorted(whole):
            _whole_path(self.stem, key).unlink()


def base_path(stem: Path) -> Path:
    return Path(f"{stem}.txt")


def _diff_path(stem: Path) -> Path:
    return Path(f"{stem}.diff")


def _whole_path(stem: Path, key: str) -> Path:
    return Path(f"{stem}.{key}.txt")


def _read_differences(path: Path) -> dict[str, Difference]:
    try:
        return parse_differences(read_snapshot(path) or "")
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def as_stored(text: str) -> str:
    """Return the text as it would be read back after being written."""
    return _BREAK.sub("", text.replace("\r\n", "\n").replace("\r", "\n")).rstrip("\n") + "\n"


def read_snapshot(path: Path) -> str | None:
    """Read a file, if it exists. Editors add and strip final newlines, and that is no change."""
    return as_stored(read_text(path)) if path.is_file() else None


def _write(path: Path, text: str) -> None:
    wrapped = "\n".join(line for row in text.split("\n") for line in _wrap(row))
    if not path.is_file() or read_text(path) != wrapped:
        write_atomically(path, wrapped)


def _wrap(row: str) -> Iterator[str]:
    while len(row) > _WIDTH:
        end = _find_break(row)
        yield row[:end]
        row = _CONTINUES + row[end:]
    yield row


def _find_break(row: str) -> int:
    """Return the best place at which to break a row that is too long."""
    for place in _PLACES:
        found = place.finditer(row, _WIDTH // 3, _WIDTH + len(" from "))
        if ends := [match.start() for match in found if match.start() <= _WIDTH]:
            return ends[-1]
    return _WIDTH
