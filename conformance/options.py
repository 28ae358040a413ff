"""What to run and how: the one description of a run, whichever door it came in by."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from conformance.errors import InputError
from conformance.isolation import Limits
from conformance.pipeline import PROBE, check_pipeline_name
from conformance.snapshots.environments import read_recorded
from conformance.suite import Suite, case_files


@dataclass(frozen=True)
class RunOptions:
    paths: tuple[Path, ...]
    root: Path | None = None  # the folder from which ids are taken, if not found from the paths
    pipelines: tuple[str, ...] = ()
    device: str = "cpu"
    keyword: str = ""
    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)
    snapshots: Path | None = None
    no_snapshots: bool = False
    update: bool = False
    shard: tuple[int, int] | None = None
    shuffle: int | None = None

    def suite_of(self, path: Path) -> Suite:
        found = Suite.around(path)
        if self.root is None:
            return found
        if not path.resolve().is_relative_to(self.root.resolve()):
            raise InputError(f"{path} is not inside the root, {self.root}")
        return Suite(self.root.resolve())

    def files(self) -> dict[Path, Suite]:
        """Each selected case file, with its suite."""
        suites = {path.resolve(): self.suite_of(path) for path in self.paths}
        return {file: suite for path, suite in suites.items() for file in case_files(path)}

    def snapshot_folder(self, suite: Suite) -> Path | None:
        return None if self.no_snapshots else self.snapshots or suite.snapshots

    @property
    def is_filtered(self) -> bool:
        files = self.files()
        whole = all(file in files for suite in set(files.values()) for file in suite.files())
        return bool(self.pipelines or self.keyword) or not whole

    def validate(self) -> None:
        """Refuse bad input before anything runs."""
        for name in set(self.pipelines) - {PROBE}:
            check_pipeline_name(name)
        if self.no_snapshots and (self.update or self.snapshots):
            raise InputError("--no-snapshots contradicts --snapshots and --snapshot-update")
        files = self.files()
        ids = Counter(suite.case_id(file) for file, suite in files.items())
        if twice := [case for case, count in ids.items() if count > 1]:
            raise InputError(f"two files have the id {twice[0]!r}; pass a folder that holds both")
        for suite in set(files.values()):
            suite.defects()
            if folder := self.snapshot_folder(suite):
                read_recorded(folder)
            elif self.update:
                raise InputError(f"{suite.root} has no snapshots; name a folder with --snapshots")


def parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard takes I/N with I from 1 to N, not {text!r}")
    return int(match[1]), int(match[2])
