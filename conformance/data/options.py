"""The options of a run, from the command line or from pytest, and the limits on its cells."""

import re
from dataclasses import dataclass
from pathlib import Path

from conformance.data.errors import InputError

LARGEST_GRAPH = 500_000  # ops in one eager run, forward and backward
TOO_LARGE = "the model runs more than"


@dataclass(frozen=True)
class Limits:
    """The time and memory that one cell may take."""

    seconds: float = 300
    memory_mb: int | None = None

    def for_start_up(self) -> "Limits":
        """Return limits with enough time to import torch, which a model's may not leave."""
        return Limits(max(self.seconds, Limits().seconds), self.memory_mb)


def check_graph_size(ops: int) -> None:
    """Raise if a model runs more ops than one case may."""
    if ops > LARGEST_GRAPH:
        raise InputError(
            f"{TOO_LARGE} {LARGEST_GRAPH:,} ops, the limit for one case; "
            "check fewer layers or steps at a time"
        )


@dataclass(frozen=True)
class RunOptions:
    """What to run and how, as the user gave it. `resolve` checks it and makes it a `Run`."""

    paths: tuple[Path, ...]
    root: Path | None = None  # the folder from which ids are taken, if not found from the paths
    pipelines: tuple[str, ...] = ()
    device: str = "cpu"
    keyword: str = ""
    defect: str | None = None  # only the cells that show the known defect with this slug
    cells: tuple[tuple[str, str], ...] = ()  # only these, each a case and a pipeline
    limits: Limits = Limits()
    snapshots: Path | None = None
    no_snapshots: bool = False
    update: bool = False
    accept: bool = False  # new findings get entries in their suite's known defects
    allow_drift: bool = False  # on an unrecorded release, a snapshot that differs does not fail
    strict: bool = False  # known defects excuse nothing
    shard: tuple[int, int] | None = None
    shuffle: int | None = None
    only_cases: bool = True  # false where pytest collects other tests beside them
    isolate: bool = False  # each cell has a process of its own
    # These three only `conformance run` sets. Under pytest, its own options do the same.
    workers: int | None = None
    exit_first: bool = False
    remote: tuple[str, ...] = ()  # pytest-xdist's specs of remote workers


def parse_shard(text: str | None) -> tuple[int, int] | None:
    """Parse the `I/N` of `--shard`."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard takes I/N with I from 1 to N, not {text!r}")
    return int(match[1]), int(match[2])
