"""Time watching the eager run on a Python that has `sys.monitoring`, against Python 3.11."""

import hashlib
import json
import platform
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from packaging.version import Version

from conformance.run.releases.cache import build_once, uv
from conformance.run.releases.interpreters import environment_for, interpreter_for
from tools.benchmark.processes import Row

_LAYERS, _RUNS, _TURNS = 12, 10, 2


def measure(pythons: tuple[str, str] | None = None) -> Iterator[Row]:
    both = list(
        map(interpreter_for, pythons) if pythons else map(_with_our_torch, ("3.11", "3.12"))
    )
    turns = [list(map(_run_on, both)) for _ in range(_TURNS)]
    old, new = (min(runs, key=lambda run: run["seconds"]) for runs in zip(*turns, strict=True))
    if old["torch"] != new["torch"]:
        raise SystemExit(f"one Python has torch {old['torch']}, and the other {new['torch']}")
    for result in (old, new):
        figure = f"{1e6 * result['seconds'] / result['ops']:.0f} µs an op"
        yield f"Python {result['python']}, torch {result['torch']}", figure, ""
    yield "the later / the earlier", f"{new['seconds'] / old['seconds']:.2f}", "at most 1.2"
    yield "what they saw", "the same" if old["digest"] == new["digest"] else "DIFFERS", "the same"


def _with_our_torch(python: str) -> Path:
    torch, purpose = Version(version("torch")).public, f"make an environment of Python {python}"

    def install(folder: Path) -> None:
        uv("venv", "--no-project", "--python", python, folder, purpose=purpose)
        uv("pip", "install", "--python", folder, f"torch=={torch}", "numpy", purpose=purpose)

    return build_once(f"torch-{torch}-python{python}", install) / "bin" / "python"


def _run_on(python: Path) -> Any:
    command = [str(python), "-m", __name__]
    return json.loads(subprocess.check_output(command, env=environment_for(python)))


def _watch() -> dict[str, object]:
    from conformance.run.warm import import_torch

    import_torch("cpu")
    from conformance import Case
    from conformance.capture.stages import Capture
    from conformance.capture.tracing import watch_eager
    from tools.faults.fault_models import Transformer, tokens

    case, times = Case(partial(Transformer, _LAYERS), tokens), []
    for _ in range(_RUNS):
        start = time.process_time()
        witness = watch_eager(Capture(case, "aot_joint", "cpu", None))
        times.append(time.process_time() - start)
    return {
        "python": platform.python_version(),
        "torch": version("torch"),
        "seconds": min(times),
        "ops": len(witness.ops),
        "digest": hashlib.sha256(msgspec.json.encode(witness)).hexdigest(),
    }


if __name__ == "__main__":
    print(json.dumps(_watch()))
