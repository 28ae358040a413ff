import os
import subprocess
import sys

import pytest

from conformance import InputError
from conformance.data.options import Limits
from conformance.run.isolation import run_isolated


def test_importing_needs_nothing_that_only_posix_has():
    code = "import psutil, sys; sys.modules['resource'] = None; import conformance.run.runner"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_fork_a_cell_says_what_it_needs(monkeypatch):
    monkeypatch.delattr(os, "fork")
    with pytest.raises(InputError, match="needs fork and process groups"):
        run_isolated(int, Limits())
