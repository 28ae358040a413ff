"""Time the command that reruns one cell, against importing Inductor and nothing else."""

import statistics
from collections.abc import Iterator

from conformance.data.pipelines import DEFAULT_PIPELINES
from tools.benchmark.processes import Row, fastest_in_turns

_RERUN = ("-m", "conformance", "run", "cases/mutations/direct.py", "--pipeline")
_IMPORT = ("-c", "import torch._inductor.compile_fx")


def measure() -> Iterator[Row]:
    importing, *cells = fastest_in_turns([_IMPORT, *((*_RERUN, p) for p in DEFAULT_PIPELINES)], 2)
    yield _IMPORT[1], str(importing), ""
    ratios = [cell.seconds / importing.seconds for cell in cells]
    for pipeline, cell, ratio in zip(DEFAULT_PIPELINES, cells, ratios, strict=True):
        yield f"one {pipeline} cell", f"{cell}: {ratio:.2f} times", ""
    yield "one cell / the import, on average", f"{statistics.mean(ratios):.2f}", "at most 1.5"
