"""The profiler's mapping of events to the lines of the model."""

import json
import re
import tempfile
from pathlib import Path

import torch
from _eager import record
from torch.profiler import _utils

PROFILER = ["cpu", "torch.profiler._utils.map_recorded_events_to_aten_ops_with_stack_trace"]
ENRICHED = {"fx.enrich_profiler_metadata": True}


def map_events(run, x):
    """Profile one run, and return its events as the profiler's mapper leaves them."""
    run(x)
    with torch.profiler.profile() as profile:
        run(x)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "trace.json")
        profile.export_chrome_trace(str(file))
        trace = json.loads(file.read_text())
    _utils.map_recorded_events_to_aten_ops_with_stack_trace(trace)
    return trace["traceEvents"]


def find_misplaced(model, run, x):
    """Return each op of eager's whose events are not mapped to its line, with where they are."""
    file = type(model).forward.__code__.co_filename
    events = map_events(run, x)
    misplaced = {}
    for call in record(model, x):
        line = [frame.line for frame in call.frames if frame.filename == file][-1]
        lines = {_read_line(event) for event in events if event["name"] == f"aten::{call.op}"}
        if lines != {line}:
            misplaced[call.op] = sorted(lines)
    return misplaced


def _read_line(event):
    frames = re.findall(r'File ".*\n\s*(.*)', event["args"].get("stack_trace", ""))
    return frames[-1] if frames else "no line"
