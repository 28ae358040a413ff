"""How the resolved run reaches the plugin: from the command line, and on to xdist's workers."""

from pathlib import Path
from typing import Any

import msgspec
import pytest

from conformance.records.selection import Run

RUN = pytest.StashKey[Run]()
_KEY = "conformance"


class Handover:
    def __init__(self, run: Run) -> None:
        self._run = run

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_KEY] = msgspec.to_builtins(self._run, enc_hook=str)


def handed_over(config: pytest.Config) -> Run | None:
    """None in a run that pytest's own command line describes."""
    if sent := getattr(config, "workerinput", {}).get(_KEY):
        return msgspec.convert(sent, Run, dec_hook=lambda _, text: Path(text))
    return config.stash.get(RUN, None)
