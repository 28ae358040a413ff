"""What to run and how: the one description of a run, whichever door it came in by."""

import re
from dataclasses import dataclass
from pathlib import Path

from conformance.basics.errors import InputError
from conformance.spec.limits import Limits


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
    allow_drift: bool = False  # on an unrecorded release, a snapshot that differs does not fail
    strict: bool = False  # known defects excuse nothing
    shard: tuple[int, int] | None = None
    shuffle: int | None = None
    only_cases: bool = True  # false where pytest collects other tests beside them
    isolate: bool = False  # each cell has a process of its own


def parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard takes I/N with I from 1 to N, not {text!r}")
    return int(match[1]), int(match[2])
