"""Starting the pytest run behind the command line, untouched by any project's pytest settings."""

import os
from unittest import mock

import pytest

from conformance.baselines.selection import Run, resolve
from conformance.data.errors import InputError
from conformance.data.options import RunOptions
from conformance.data.pipelines import DEFAULT_PIPELINES
from conformance.data.results import Report
from conformance.run.capacity import default_workers
from conformance.run.devices import require_device
from conformance.run.suite.gathering import Results

RUN = pytest.StashKey[Run]()
_ARGUMENTS = (
    "--disable-plugin-autoload",
    *("-p", "xdist.plugin", "-p", "conformance.plugin", "-p", "no:cacheprovider"),
    *(f"--config-file={os.devnull}", "--noconftest", "--assert=plain", "-p", "no:warnings"),
    *("-o", "norecursedirs=.* _*", "--collect-in-virtualenv"),
    *("-qq", "--no-header", "--no-summary", "--tb=line"),
)
_ENVIRONMENT = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}


class _Caller:
    """The pytest plugin that hands the run to ours, and takes its results."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.results: Results | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[RUN] = self.run

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.results = session.config.pluginmanager.get_plugin("conformance-results")


def run_session(options: RunOptions) -> tuple[Report, Results]:
    """Run the selected cells under pytest in this process.

    Returns the report, and the plugin that made it, which has the run's notes and any error.
    """
    run = resolve(options)
    if not run.cases:
        raise InputError(f"no case files in {', '.join(map(str, options.paths))}")
    if not options.remote:
        require_device(options.device)
    root = os.path.commonpath([records.suite.root for records in run.records])
    arguments = [*_ARGUMENTS, f"--rootdir={root}", f"--confcutdir={root}"]
    arguments += ["-x"] if options.exit_first else []
    arguments += _choose_workers(options, len(run.cases))
    arguments += [f"-k={options.keyword}"] if options.keyword else []
    caller = _Caller(run)
    with mock.patch.dict(os.environ, _ENVIRONMENT):
        status = pytest.main(arguments, plugins=[caller])
    results = caller.results
    refused = status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR)
    if results is None or results.report is None or (refused and not results.report.cells):
        raise InputError("pytest could not start the run; its message is above")
    return results.report, results


def _choose_workers(options: RunOptions, files: int) -> list[str]:
    """Return the arguments that tell pytest-xdist which workers to start."""
    # A worker that dies costs one cell, however many of them do.
    shared = ["--dist=load", "--maxschedchunk=2", "--max-worker-restart=1000"]
    if options.remote:
        return [*(f"--tx={spec}" for spec in options.remote), *shared]
    if (workers := options.workers) is None:
        # A worker pays for importing torch, which takes several cells to earn back.
        cells = files * len(options.pipelines or DEFAULT_PIPELINES)
        workers = min(default_workers(options.device), (cells + 3) // 4)
    return [f"-n{workers}", *shared] if workers else []
