"""The files of one cell: a base text, and what overrides it for some environments."""

import glob
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from conformance.baselines.snapshots.differences import (
    Difference,
    differences_text,
    parse_differences,
)
from conformance.baselines.snapshots.extension import GraphSnapshots
from conformance.baselines.snapshots.folder import snapshot_files
from conformance.baselines.snapshots.wrapping import unwrap, wrap
from conformance.data.errors import InputError
from conformance.data.files import read_text, write_atomically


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
        whole = {f.key: _read(f.path) or "" for f in found if f.key and f.pipeline == stem.name}
        return cls(stem, _read(base_path(stem)), read_differences(_diff_path(stem)), whole)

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
        differences = {key: Difference.between(base or "", t) for key, t in overrides.items()}
        write_differences(_diff_path(self.stem), differences)
        for key in sorted(whole):
            _whole_path(self.stem, key).unlink()


def base_path(stem: Path) -> Path:
    return Path(f"{stem}.txt")


def _diff_path(stem: Path) -> Path:
    return Path(f"{stem}.diff")


def _whole_path(stem: Path, key: str) -> Path:
    return Path(f"{stem}.{key}.txt")


def read_differences(path: Path) -> dict[str, Difference]:
    try:
        return parse_differences(_read(path) or "")
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def write_differences(path: Path, differences: Mapping[str, Difference]) -> None:
    if differences:
        _write(path, differences_text(differences))
    else:
        path.unlink(missing_ok=True)


def as_stored(text: str) -> str:
    """Return the text as it would be read back after being written."""
    return unwrap(text.replace("\r\n", "\n").replace("\r", "\n")).rstrip("\n") + "\n"


def _read(path: Path) -> str | None:
    text = GraphSnapshots().read_snapshot_data_from_location(snapshot_location=str(path))
    return text and unwrap(text)


def _write(path: Path, text: str) -> None:
    wrapped = wrap(text)
    if not path.is_file() or read_text(path) != wrapped:
        write_atomically(path, wrapped)
