"""What to run and how: the one description of a run, whichever door it came in by."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from conformance.basics.errors import InputError
from conformance.data.results import LOAD
from conformance.records.snapshots.environments import read_recorded
from conformance.records.suite import Suite, case_files
from conformance.spec.limits import Limits
from conformance.spec.pipelines import PROBE, check_pipeline_name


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

    def rerun_command(self, path: Path, suite: Suite, pipeline: str) -> str:
        """The command that runs one cell alone, as this run does."""
        here = Path.cwd()

        def short(each: Path) -> str:
            return str(each.relative_to(here) if each.is_relative_to(here) else each)

        words = ["conformance", "run", short(path)]
        words += ["--pipeline", pipeline] if pipeline != LOAD else []
        words += ["--root", short(suite.root)] if Suite.around(path) != suite else []
        words += ["--device", self.device] if self.device != "cpu" else []
        words += ["--snapshots", short(self.snapshots)] if self.snapshots else []
        words += ["--no-snapshots"] if self.no_snapshots else []
        if self.limits.seconds != Limits().seconds:
            words += ["--timeout", f"{self.limits.seconds:g}"]
        words += ["--memory", str(self.limits.memory_mb)] if self.limits.memory_mb else []
        return shlex.join(words)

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
