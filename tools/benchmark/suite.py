"""The whole suite, against an unchecked loop and against a fresh interpreter per cell."""

import random
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from conformance.report.json_file import read_report
from tools.benchmark.processes import Row, run_python

_RUN = ("-m", "conformance", "run")
_SAMPLE = 8
_ROUNDS = 2  # the two sides take turns, and the faster run of each counts


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        cache, report = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache"}, Path(folder, "run.json")
        cold = run_python(*_RUN, "-n", "2", **cache)
        rounds = [
            (
                run_python(*_RUN, "-n", "2", "--json", str(report), **cache),
                run_python("-m", "tools.benchmark.unchecked", **cache),
            )
            for _ in range(_ROUNDS)
        ]
        warm, plain = (min(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True))
        cells = read_report(report).cells
        alone = statistics.mean(
            run_python(*_RUN, f"cases/{cell.case}.py", "--pipeline", cell.pipeline, **cache).seconds
            for cell in random.Random(0).sample(cells, _SAMPLE)
        )
    yield f"{len(cells)} cells on two workers, cold C++ cache", f"{cold.seconds:.0f} s", ""
    yield "the same, warm", f"{warm.seconds:.0f} s", ""
    yield "one unchecked process, warm", f"{plain.seconds:.0f} s", ""
    yield "suite / unchecked process", f"{warm.seconds / plain.seconds:.2f}", "at most 1"
    yield f"one cell alone, mean of {_SAMPLE}", f"{alone:.1f} s", ""
    yield "fresh interpreters / suite", f"{alone * len(cells) / warm.seconds:.1f}", "at least 20"
    yield "peak memory of a worker or its cell", f"{warm.peak_mb:.0f} MB", "at most 1024 MB"
