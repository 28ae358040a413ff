"""Run options as pytest's command line, in both directions."""

import os
from pathlib import Path

import pytest

from conformance.records.options import RunOptions, parse_shard
from conformance.records.suite import case_files
from conformance.spec.limits import Limits


def add_options(parser: pytest.Parser) -> None:
    parser.addini("conformance_cases", "folders whose .py files are cases", type="paths")
    add = parser.getgroup("conformance").addoption
    add("--cases", dest="case_paths", action="append", help="run these cases only; repeatable")
    add("--cases-root", help="the folder from which case ids are taken")
    add("--pipeline", action="append", default=[], help="run only this pipeline; repeatable")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="the device to run cases on")
    add("--cell-timeout", type=float, default=Limits().seconds, help="seconds allowed for a cell")
    add("--cell-memory", type=int, help="megabytes allowed for a cell")
    add("--snapshots", help="the folder of snapshots")
    add("--no-snapshots", action="store_true", help="judge by rules and expectations alone")
    add("--shard", metavar="I/N", help="run the I-th of N equal parts")
    add("--shuffle", type=int, metavar="SEED", help="run the cells in a random order")


def read_options(config: pytest.Config) -> RunOptions:
    given = config.option
    here = config.invocation_params.dir
    options = RunOptions(
        paths=tuple(_case_paths(config)),
        root=here / given.cases_root if given.cases_root else None,
        pipelines=tuple(given.pipeline),
        device=given.device,
        keyword=given.keyword,
        limits=Limits(given.cell_timeout, given.cell_memory),
        snapshots=here / given.snapshots if given.snapshots else None,
        no_snapshots=given.no_snapshots,
        update=getattr(given, "update_snapshots", False),  # syrupy's --snapshot-update
        shard=parse_shard(given.shard),
        shuffle=given.shuffle,
    )
    options.validate()
    return options


def _case_paths(config: pytest.Config) -> list[Path]:
    here = config.invocation_params.dir
    if config.option.case_paths:
        paths = [(here / each).resolve() for each in config.option.case_paths]
        # Relative, since pytest would take a `[` in any folder's name for a parameter.
        config.args[:] = [os.path.relpath(path, here) for path in paths]
        return paths
    paths = [(here / arg.partition("::")[0]).resolve() for arg in config.args]
    folders = [folder.resolve() for folder in config.getini("conformance_cases")]
    inside = [path for path in paths if any(map(path.is_relative_to, folders))]
    return inside + [folder for folder in folders if any(map(folder.is_relative_to, paths))]


def to_arguments(options: RunOptions) -> list[str]:
    """Paths are absolute, because remote workers start in other folders.

    None is an argument of its own: pytest-xdist refuses to send those to a remote worker.
    """
    values = {
        "--cases-root": options.root and options.root.resolve(),
        "--device": options.device,
        "--cell-timeout": options.limits.seconds,
        "--cell-memory": options.limits.memory_mb,
        "--snapshots": options.snapshots and options.snapshots.resolve(),
        "--shard": options.shard and "{}/{}".format(*options.shard),
        "--shuffle": options.shuffle,
    }
    flags = {"--no-snapshots": options.no_snapshots, "--snapshot-update": options.update}
    return [
        *(f"{name}={value}" for name, value in values.items() if value is not None),
        *(name for name, given in flags.items() if given),
        *(f"--pipeline={name}" for name in options.pipelines),
        *([f"-k={options.keyword}"] if options.keyword else []),
        *(f"--cases={path.resolve()}" for path in options.paths if any(case_files(path))),
    ]
