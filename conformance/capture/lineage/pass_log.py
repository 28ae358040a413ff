"""Which Inductor pass, and which pattern, made each node or changed its metadata."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any
from unittest import mock

from torch import fx
from torch._inductor.pattern_matcher import PatternMatcherPass
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from conformance.data.plain import stable_repr
from conformance.data.trace import Author

_KEYS = {
    "annotations": ("custom",),
    "stack_trace": ("stack_trace",),
    "module_stack": ("nn_module_stack", "fwd_nn_module_stack"),
    "source_fn": ("source_fn_stack", "fwd_source_fn_stack"),
    "autograd_pairing": ("seq_nr", "partitioner_tag"),
    "provenance": ("from_node",),
}


class PassLog:
    """Watches Inductor's passes. It costs a walk of the graph per pass, so it is off by default."""

    def __init__(self) -> None:
        self.authors: dict[fx.Node, dict[str, Author]] = {}
        self._running: list[tuple[str, dict[fx.Node, dict[str, str]]]] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            for owner, method, after in (
                (fx.Graph, "create_node", self._created),
                (fx.Graph, "node_copy", self._copied),
                (GraphTransformObserver, "__enter__", self._entered),
                (GraphTransformObserver, "__exit__", self._exited),
            ):
                stack.enter_context(mock.patch.object(owner, method, _then(owner, method, after)))
            yield

    def _created(self, node: fx.Node, *_args: Any) -> None:
        function, pattern = _running_code()
        name = self._running[-1][0] if self._running else function
        if name:
            self.authors[node] = {"node": Author(name, pattern)}

    def _copied(self, copy: fx.Node, _graph: fx.Graph, original: fx.Node, *_args: Any) -> None:
        self.authors[copy] = dict(self.authors.get(original, {}))

    def _entered(self, _result: Any, observer: Any) -> None:
        fields = {node: _fields(node) for node in observer.gm.graph.nodes}
        self._running.append((observer.passname, fields))

    def _exited(self, _result: Any, observer: Any, *_args: Any) -> None:
        name, earlier = self._running.pop()
        for node in observer.gm.graph.nodes:
            now = _fields(node)
            for check, value in earlier.get(node, {}).items():
                if now[check] != value:
                    self.authors.setdefault(node, {})[check] = Author(name)
            for _, outer in self._running:
                outer[node] = now  # so that an enclosing pass does not claim this one's work


def _then(owner: type, method: str, after: Any) -> Any:
    original = getattr(owner, method)

    def observed(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        after(result, *args)
        return result

    return observed


def _fields(node: fx.Node) -> dict[str, str]:
    return {check: stable_repr([node.meta.get(k) for k in keys]) for check, keys in _KEYS.items()}


def _running_code() -> tuple[str | None, str | None]:
    """The innermost function of Inductor's passes on the stack, and the pattern being applied."""
    function = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code is PatternMatcherPass.apply.__code__ and "entry" in frame.f_locals:
            return function or "pattern_matcher", _pattern_name(frame.f_locals["entry"])
        if function is None and code.co_filename.endswith("_functorch/partitioners.py"):
            function = "partitioner"
        if function is None and "_inductor/fx_passes" in code.co_filename:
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
