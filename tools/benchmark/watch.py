"""Measure what `conformance watch` costs a program."""

import re
from collections.abc import Iterator

from tools.benchmark.processes import Row, Usage, measure_peak_mb, time_in_turns

_PROGRAM = ("-m", "tools.benchmark.watched_programs")
_WATCHED = ("-m", "conformance", "watch", *_PROGRAM)


def _result(usage: Usage) -> float:
    return float(re.findall(r"^result (.*)$", usage.output, re.MULTILINE)[-1])


def measure_time() -> Iterator[Row]:
    watched, plain = time_in_turns([(*_WATCHED, "training"), (*_PROGRAM, "training")], 3)
    yield "a training script, watched and not", f"{watched}, {plain}", ""
    yield "watched / not", f"{watched.seconds / plain.seconds:.2f}", "at most 1.15"
    steps = (f"{_result(usage) * 1000:.2f} ms" for usage in (watched, plain))
    yield "its median step, watched and not", ", ".join(steps), "the same"


def measure_memory() -> Iterator[Row]:
    plain, watched = (measure_peak_mb(*command, "gpt2") for command in (_PROGRAM, _WATCHED))
    yield "GPT-2's peak, watched and not", f"{watched:.0f} MB, {plain:.0f} MB", ""
    yield "watched / not", f"{watched / plain:.2f}", "at most 1.1"
