"""Time the whole suite, against an unchecked loop and against a fresh interpreter per cell."""

import random
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from conformance.report.json_file import read_report
from tools.benchmark.processes import Row, fastest_in_turns, run_python

_RUN = ("-m", "conformance", "run")
_SAMPLE = 4


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "run.json")
        commands = [(*_RUN, "-n", "2", "--json", str(report)), ("-m", "tools.benchmark.unchecked")]
        suite, plain = fastest_in_turns(commands, 2)
        cells = read_report(report).cells
    alone = statistics.mean(
        run_python(*_RUN, f"cases/{cell.case}.py", "--pipeline", cell.pipeline).seconds
        for cell in random.Random(0).sample(cells, _SAMPLE)
    )
    yield f"{len(cells)} cells on two workers", str(suite), ""
    yield "one unchecked process", str(plain), ""
    yield "suite / unchecked process", f"{suite.seconds / plain.seconds:.2f}", "at most 0.65"
    yield "fresh interpreters / suite", f"{alone * len(cells) / suite.seconds:.0f}", "at least 20"
    yield "peak memory of a worker or its cell", f"{suite.peak_mb:.0f} MB", "at most 1024 MB"
