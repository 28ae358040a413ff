"""Starts the watch in each Python that has this folder on its PYTHONPATH."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def _start_watch() -> None:
    try:
        from conformance.run.watch.process import watch_until_exit
    except (ImportError, SyntaxError):  # a Python without this package, which the report names
        return
    watch_until_exit()


def _run_the_next_one() -> None:
    """Run the `sitecustomize` that this file hides, if there is one."""
    others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_start_watch()
_run_the_next_one()
