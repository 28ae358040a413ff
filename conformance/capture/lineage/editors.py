"""Finding who changes a field in code that has no passes to tell apart, as a backend or a flow."""

import inspect
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

from torch import fx

from conformance.capture.lineage.culprits import editor_at
from conformance.capture.lineage.descent import Descent
from conformance.data.trace import Author, Culprit
from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.names import Internals, internals
from conformance.torch_internals.patching import patched
from conformance.torch_internals.stacks import kind_of

_TRACERS = ("fx/proxy.py", "fx/experimental/proxy_tensor.py")


class Editors:
    """Watches `node.meta`, and puts each change down to the code that accessed it last."""

    def __init__(self, descent: Descent) -> None:
        self._descent = descent
        # None while a node's maker is at work on it.
        self._last_editors: dict[fx.Node, Culprit | None] = {}
        self._thread = 0
        self._on = False  # also while it reads `meta` itself

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch `node.meta` in this context, by putting a property in its place."""
        slot = inspect.getattr_static(fx.Node, "meta", internals.node_meta)
        self._thread = threading.get_ident()

        def read(node: fx.Node) -> Any:
            self._on_access(node)
            return slot.__get__(node)

        def write(node: fx.Node, meta: Any) -> None:
            self._on_access(node)
            slot.__set__(node, meta)

        with (
            patched(fx.Node, "meta", property(read, write)),
            hooked((Internals.replace_all_uses_with, self._descent.on_replace_all_uses)),
            self._switched(True),
        ):
            yield

    def paused(self) -> AbstractContextManager[None]:
        """Stop watching in this context, as while one of torch's own compilers runs."""
        return self._switched(False)

    @contextmanager
    def _switched(self, on: bool) -> Iterator[None]:
        before = self._on
        self._review_all(then=on)
        try:
            yield
        finally:
            self._review_all(then=before)

    def _review_all(self, *, then: bool) -> None:
        self._on = False
        for node in list(self._last_editors):
            self._review(node)
        self._on = then

    def _on_access(self, node: fx.Node) -> None:
        """Review the last editor's changes, if other code is now accessing the node's `meta`."""
        if not (self._on and self._thread == threading.get_ident() and self._descent.knows(node)):
            return
        editor = self._editor(node)
        if node not in self._last_editors or self._last_editors[node] != editor:
            self._on = False
            self._review(node)
            self._on, self._last_editors[node] = True, editor

    def _editor(self, node: fx.Node) -> Culprit | None:
        """Name the code that is accessing the node's `meta`. None if it is making the node.

        What a tracer, or the rest of torch, does to a node that it has made is part of making it.
        """
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            kind = kind_of(frame.f_code.co_filename, frame.f_code.co_qualname)
            if frame.f_code.co_filename.endswith(_TRACERS) or kind == "generated":
                return None
            if kind != "machinery":
                is_old = self._descent.of(node).derived in ("kept", "copied")
                return editor_at(frame) if kind == "user" or is_old else None
            frame = frame.f_back
        return None

    def _review(self, node: fx.Node) -> None:
        editor = self._last_editors.pop(node, None)
        if editor is None:
            self._descent.of(node).seen_meta = None
        self._descent.review([node], Author("", None, editor))
