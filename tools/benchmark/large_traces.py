"""Time `conformance profile -o` on large traces, against loading and dumping their JSON."""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.benchmark.processes import Row, run_python

_EVENTS, _TURNS = 1_000_000, 2
_LOAD_AND_DUMP = (
    "import json, pathlib, sys; source, target = map(pathlib.Path, sys.argv[1:]); "
    "target.write_text(json.dumps(json.loads(source.read_bytes())))"
)


def _repeat_steps(source: Path, target: Path, count: int) -> None:
    """Write a trace of this many events, in which the steps of a real one come again and again."""
    trace = json.loads(source.read_bytes())
    events = [event for event in trace.pop("traceEvents") if event["ph"] == "X"]
    span = max(e["ts"] + e["dur"] for e in events) - min(e["ts"] for e in events) + 1
    turns = (divmod(number, len(events)) for number in range(count))
    repeated = [events[at] | {"ts": round(events[at]["ts"] + turn * span, 3)} for turn, at in turns]
    target.write_text(json.dumps({**trace, "traceEvents": repeated}), encoding="utf-8")


def _time_on_cpu(*arguments: str | Path) -> float:
    start = sum(os.times()[2:4])
    run_python(*map(str, arguments))
    return sum(os.times()[2:4]) - start


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        run, real, small, large, out, copy = (Path(folder, f"{n}.json") for n in range(6))
        run_python("-m", "conformance", "watch", f"--json={run}", "examples/llama.py", str(real))
        _repeat_steps(real, small, _EVENTS // 10)
        _repeat_steps(real, large, _EVENTS)
        commands = [
            ("-m", "conformance", "profile", run, large, "-o", out),
            ("-m", "conformance", "profile", run, small, "-o", out),
            ("-c", _LOAD_AND_DUMP, large, copy),
        ]
        turns = [[_time_on_cpu(*command) for command in commands] for _ in range(_TURNS)]
    whole, tenth, plain = map(min, zip(*turns, strict=True))
    figures = f"{whole:.1f} s, {tenth:.1f} s, {plain:.1f} s"
    yield f"CPU time of {_EVENTS:,} events, of a tenth, and of their JSON alone", figures, ""
    yield "profile / loading and dumping", f"{whole / plain:.2f}", "at most 2"
    yield "ten times the events", f"{whole / tenth:.1f}", "at most 12"
