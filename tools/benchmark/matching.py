"""Time an audit of 1,800 findings with 1,000 entries that match none of them, against no entry."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from conformance import audit
from conformance.baselines.defects import DEFECTS_FORMAT
from conformance.run.warm import import_torch, warm
from tools.benchmark.processes import Row, call_in_fork

_PIPELINE = "dynamo"
_FINDINGS, _ENTRIES = 1800, 1000
_KEYS = {"stack_trace": "stack_trace", "annotations": "custom", "source_fn": "source_fn_stack"}
_TURNS = 2
# Each entry agrees with a third of the findings in all but one of these fields.
_MISSES = (
    'culprit = "passes/fuse_{0}.py:*"',
    'op = "aten.op_{0}.default"',
    'stage = "pass:fuse_{0}"',
    'error = "^Error {0}: .* failed"',
    'traits = ["trait-{0}"]',
)
_ENTRY = """
[[defect]]
slug = "entry-{number}"
summary = "It matches nothing."
torch = ">=2.9"
case = "another_model"
pipeline = "{pipeline}"
[[defect.match]]
check = "{check}"
kind = "missing"
{miss}
"""


def _model() -> tuple[Any, tuple[Any, ...]]:
    import torch

    def model(x: Any) -> Any:
        with torch.fx.traceback.annotate({"pp_stage": 0}):
            for _ in range(_FINDINGS // len(_KEYS) // 3):
                x = x.sin()
                x = x.cos()
                x = x.exp()
        return x

    return model, (torch.randn(4),)


def _forget(module: Any) -> None:
    for node in module.graph.nodes:
        for key in _KEYS.values():
            node.meta.pop(key, None)


def _entries(count: int) -> Iterator[str]:
    yield f"format = {DEFECTS_FORMAT}\n"
    for number in range(count):
        check, miss = list(_KEYS)[number % len(_KEYS)], _MISSES[number % len(_MISSES)]
        yield _ENTRY.format(
            number=number, pipeline=_PIPELINE, check=check, miss=miss.format(number)
        )


def _audit_seconds(entries: int) -> float:
    """Return the CPU time of the whole audit, in this process and those that it starts."""
    with tempfile.TemporaryDirectory() as folder:
        known = Path(folder, "known.toml")
        known.write_text("".join(_entries(entries)), encoding="utf-8")
        start = sum(os.times()[:4])
        result = audit(
            _model,
            pipelines=[_PIPELINE],
            passes={"captured": [_forget]},
            known=known,
            check=False,
        )
        seconds = sum(os.times()[:4]) - start
    assert len(result.new) == _FINDINGS, len(result.new)
    return seconds


def measure() -> Iterator[Row]:
    import_torch("cpu")
    warm(_PIPELINE)
    turns = [
        [call_in_fork(_audit_seconds, entries) for entries in (_ENTRIES, 0)] for _ in range(_TURNS)
    ]
    many, none = map(min, zip(*turns, strict=True))
    yield f"an audit of {_FINDINGS:,} findings, with {_ENTRIES:,} entries", f"{many:.2f} s", ""
    yield "the same with none", f"{none:.2f} s", ""
    yield "with entries / with none", f"{many / none:.2f}", "at most 1.2"
