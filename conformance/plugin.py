"""The pytest plugin: each cell is one test. Enable it with `-p conformance.plugin`.

It has no entry point on purpose, so that installing the package changes no other pytest run.
"""

import atexit
import os
from pathlib import Path
from typing import Any

import msgspec
import pytest

from conformance.baselines.selection import Run, resolve
from conformance.data.errors import InputError
from conformance.data.links import is_within
from conformance.data.options import Limits, RunOptions, parse_shard
from conformance.run.devices import require_device
from conformance.run.suite.collection import Collection
from conformance.run.suite.gathering import Results
from conformance.run.suite.launch import RUN
from conformance.run.suite.scheduling import ByCase


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("conformance_cases", "folders whose .py files are cases", type="paths")
    add = parser.getgroup("conformance").addoption
    add("--cases", dest="case_paths", action="append", help="run these cases only; repeatable")
    add("--cases-root", help="the folder that case ids are relative to")
    add("--pipeline", action="append", default=[], help="run only this pipeline; repeatable")
    add("--defect", metavar="SLUG", help="run only the cells that show this known defect")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="the device to run cases on")
    add("--cell-timeout", type=float, default=Limits().seconds, help="seconds allowed for a cell")
    add("--cell-memory", type=int, help="megabytes allowed for a cell")
    add("--snapshots", help="the folder of snapshots")
    add(
        "--no-snapshots", action="store_true", help="check rules and expectations, but no snapshots"
    )
    add(
        "--allow-drift",
        action="store_true",
        help="let snapshots differ if this torch has none recorded",
    )
    add("--strict-defects", action="store_true", help="fail on known defects too")
    add("--isolate", action="store_true", help="give each cell a process of its own")
    add("--shard", metavar="I/N", help="run the I-th of N equal parts")
    add("--shuffle", type=int, metavar="SEED", help="run the cells in a random order")


def pytest_configure(config: pytest.Config) -> None:
    run = config.stash[RUN] = _read_run(config)
    if run.options.only_cases:
        # Relative, since pytest would take a `[` in any folder's name for a parameter.
        here = config.invocation_params.dir
        config.args[:] = [os.path.relpath(path, here) for path in run.options.paths]
    config.pluginmanager.register(Collection(run), "conformance-collection")
    if not hasattr(config, "workerinput"):  # pytest-xdist's workers only run cells
        config.pluginmanager.register(Results(run), "conformance-results")
    elif run.options.only_cases:
        atexit.register(os._exit, 0)  # the controller would wait for torch to be freed


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput[__name__] = msgspec.to_builtins(node.config.stash[RUN], enc_hook=str)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config: pytest.Config, log: Any) -> ByCase | None:
    options = config.stash[RUN].options
    is_wanted = options.only_cases and not options.isolate and config.option.dist == "load"
    return ByCase(config, log) if is_wanted else None


def _read_run(config: pytest.Config) -> Run:
    """Take the run from xdist's controller, from `conformance run`, or from pytest's options."""
    if sent := getattr(config, "workerinput", {}).get(__name__):
        return msgspec.convert(sent, Run, dec_hook=lambda _, text: Path(text))
    if RUN in config.stash:
        return config.stash[RUN]
    try:
        run = resolve(_read_options(config))
        if run.cases and not _has_remote_workers(config):
            require_device(run.options.device)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    return run


def _read_options(config: pytest.Config) -> RunOptions:
    given = config.option
    here = config.invocation_params.dir
    return RunOptions(
        paths=tuple(_find_case_paths(config)),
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


def _find_case_paths(config: pytest.Config) -> list[Path]:
    """Return the paths of `--cases`, or else the cases among pytest's own paths."""
    here = config.invocation_params.dir
    if config.option.case_paths:
        return [here / path for path in config.option.case_paths]
    paths = [here / arg.partition("::")[0] for arg in config.args]
    folders = config.getini("conformance_cases")
    inside = [path for path in paths if is_within(path, folders)]
    return inside + [folder for folder in folders if is_within(folder, paths)]


def _has_remote_workers(config: pytest.Config) -> bool:
    return any("popen" not in spec for spec in config.getoption("tx", ()))
