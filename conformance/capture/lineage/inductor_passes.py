"""Which of Inductor's passes and patterns is at work."""

import inspect
from types import FrameType
from typing import Any

from torch._inductor.pattern_matcher import PatternMatcherPass


def pass_and_pattern(frame: FrameType | None) -> tuple[str, str | None]:
    """The innermost function of Inductor's passes on the stack, and the pattern being applied."""
    function = ""
    while frame is not None:
        code = frame.f_code
        if code is PatternMatcherPass.apply.__code__ and "entry" in frame.f_locals:
            return function or "pattern_matcher", _pattern_name(frame.f_locals["entry"])
        if not function and code.co_filename.endswith("_functorch/partitioners.py"):
            function = "partitioner"
        if not function and "_inductor/fx_passes" in code.co_filename:
            function = code.co_name
        frame = frame.f_back
    return function, None


def _pattern_name(entry: Any) -> str | None:
    if name := getattr(entry, "pattern_name", None):
        return str(name)
    function = getattr(entry, "handler", None)
    if function is None and inspect.isfunction(entry.extra_check):
        # Where `register_replacement` keeps no name, its check still closes over the pattern.
        function = inspect.getclosurevars(entry.extra_check).nonlocals.get("search_fn")
    return getattr(function, "__name__", None)
