"""How the plugin learns what to run.

Under plain pytest, it reads pytest's command line. `conformance run` puts its `Run` into pytest's
stash, and pytest-xdist's workers are sent theirs.
"""

from pathlib import Path
from typing import Any

import msgspec
import pytest

from conformance.baselines.selection import Run
from conformance.data.links import is_within
from conformance.data.options import Limits, RunOptions, parse_shard

RUN = pytest.StashKey[Run]()
_KEY = "conformance"


def add_options(parser: pytest.Parser) -> None:
    parser.addini("conformance_cases", "folders whose .py files are cases", type="paths")
    add = parser.getgroup("conformance").addoption
    add("--cases", dest="case_paths", action="append", help="run these cases only; repeatable")
    add("--cases-root", help="the folder from which case ids are taken")
    add("--pipeline", action="append", default=[], help="run only this pipeline; repeatable")
    add("--defect", metavar="SLUG", help="run only the cells that show this known defect")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="the device to run cases on")
    add("--cell-timeout", type=float, default=Limits().seconds, help="seconds allowed for a cell")
    add("--cell-memory", type=int, help="megabytes allowed for a cell")
    add("--snapshots", help="the folder of snapshots")
    add("--no-snapshots", action="store_true", help="judge by rules and expectations alone")
    add("--allow-drift", action="store_true", help="let snapshots differ on an unrecorded release")
    add("--strict-defects", action="store_true", help="known defects excuse nothing")
    add("--isolate", action="store_true", help="give each cell a process of its own")
    add("--shard", metavar="I/N", help="run the I-th of N equal parts")
    add("--shuffle", type=int, metavar="SEED", help="run the cells in a random order")


def read_options(config: pytest.Config) -> RunOptions:
    given = config.option
    here = config.invocation_params.dir
    return RunOptions(
        paths=tuple(_case_paths(config)),
        root=here / given.cases_root if given.cases_root else None,
        pipelines=tuple(given.pipeline),
        device=given.device,
        keyword=given.keyword,
        defect=given.defect,
        limits=Limits(given.cell_timeout, given.cell_memory),
        snapshots=here / given.snapshots if given.snapshots else None,
        no_snapshots=given.no_snapshots,
        update=getattr(given, "update_snapshots", False),  # syrupy's --snapshot-update
        allow_drift=given.allow_drift,
        strict=given.strict_defects,
        shard=parse_shard(given.shard),
        shuffle=given.shuffle,
        isolate=given.isolate,
        only_cases=bool(given.case_paths),
    )


def _case_paths(config: pytest.Config) -> list[Path]:
    """Return the paths of `--cases`, or else the cases among pytest's own paths."""
    here = config.invocation_params.dir
    if config.option.case_paths:
        return [here / each for each in config.option.case_paths]
    paths = [here / arg.partition("::")[0] for arg in config.args]
    folders = config.getini("conformance_cases")
    inside = [path for path in paths if is_within(path, folders)]
    return inside + [folder for folder in folders if is_within(folder, paths)]


class RunSender:
    """The pytest plugin that sends the run to each of pytest-xdist's workers."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_KEY] = msgspec.to_builtins(self._run, enc_hook=str)


def received_run(config: pytest.Config) -> Run | None:
    """Return the run from the controller or from `conformance run`; None under plain pytest."""
    if sent := getattr(config, "workerinput", {}).get(_KEY):
        return msgspec.convert(sent, Run, dec_hook=lambda _, text: Path(text))
    return config.stash.get(RUN, None)
