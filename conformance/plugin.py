"""The pytest plugin: each cell is one test. Enable it with `-p conformance.plugin`.

It has no entry point on purpose, so that installing the package changes no other pytest run.
"""

import os

import pytest

from conformance.baselines.selection import Run, resolve
from conformance.data.errors import InputError
from conformance.run.devices import require_device
from conformance.run.suite.arguments import RunSender, add_options, read_options, received_run
from conformance.run.suite.collection import Collection
from conformance.run.suite.gathering import Results
from conformance.run.suite.scheduling import Scheduling


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    run = received_run(config) or _read_run(config)
    if run.options.only_cases:
        # Relative, since pytest would take a `[` in any folder's name for a parameter.
        here = config.invocation_params.dir
        config.args[:] = [os.path.relpath(path, here) for path in run.options.paths]
    config.pluginmanager.register(Collection(run), "conformance-collection")
    if not hasattr(config, "workerinput"):  # pytest-xdist's workers only run cells
        config.pluginmanager.register(RunSender(run), "conformance-sender")
        config.pluginmanager.register(Results(run), "conformance-results")
        config.pluginmanager.register(Scheduling(run), "conformance-scheduling")


def _read_run(config: pytest.Config) -> Run:
    """Resolve pytest's own command line into a run, and refuse bad input as a usage error."""
    try:
        run = resolve(read_options(config))
        if run.cases and not _has_remote_workers(config):
            require_device(run.options.device)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    return run


def _has_remote_workers(config: pytest.Config) -> bool:
    return any("popen" not in spec for spec in config.getoption("tx", ()))
