"""The pytest plugin: each cell is one test. Enable it with `-p conformance.plugin`.

It has no entry point on purpose, so that installing the package changes no other pytest run.
"""

import pytest

from conformance.basics.errors import InputError
from conformance.execution.devices import require_device
from conformance.plugin.arguments import add_options, read_options
from conformance.plugin.collection import Collection
from conformance.plugin.gathering import Results


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    is_worker = hasattr(config, "workerinput")  # pytest-xdist's workers only run cells
    try:
        options = read_options(config)
        if options.paths and not is_worker and not _has_remote_workers(config):
            require_device(options.device)
        config.pluginmanager.register(Collection(options), "conformance-collection")
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    if not is_worker:
        config.pluginmanager.register(Results(options), "conformance-results")


def _has_remote_workers(config: pytest.Config) -> bool:
    return any("popen" not in spec for spec in config.getoption("tx", ()))
