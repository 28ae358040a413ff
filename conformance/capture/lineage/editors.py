"""Finding who changes a field in code that has no passes to tell apart, as a backend or a flow."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import fx

from conformance.capture.lineage.beside import BesideGraphs
from conformance.capture.lineage.culprits import editor_at
from conformance.capture.lineage.descent import Descent
from conformance.data.trace import Author, Culprit
from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.meta_access import Switch, noting_accesses
from conformance.torch_internals.names import Internals
from conformance.torch_internals.stacks import kind_of, walk_outwards

_TRACERS = ("fx/proxy.py", "fx/experimental/proxy_tensor.py")


class Editors:
    """Watches `node.meta`, and puts each change down to the code that accessed it last.

    With `all_threads`, every thread is watched until it is switched off. Without, none is until it
    is switched on. `on_access` is told of each graph whose `meta` may be about to change.
    """

    def __init__(
        self,
        descent: Descent,
        on_access: Callable[[fx.Graph], None] = lambda _graph: None,
        *,
        all_threads: bool = False,
    ) -> None:
        self._descent = descent
        self._on_access = on_access
        self._all_threads = all_threads
        self._switch = Switch(all_threads)
        # None while a node's maker is at work on it.
        self._last_editors = BesideGraphs[dict[fx.Node, Culprit | None]](dict)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Put a property in the place of `node.meta` for this context."""
        replacing = Internals.replace_all_uses_with, self._replace_all_uses
        with (
            noting_accesses(self._note_access, self._switch),
            hooked(replacing, all_threads=self._all_threads),
        ):
            try:
                yield
            finally:
                self._review_all()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch this thread's edits in this context."""
        with self.installed(), self.switched(True):
            yield

    @contextmanager
    def switched(self, is_on: bool) -> Iterator[None]:
        """Watch this thread in this context, or do not, as while one of torch's compilers runs."""
        self._review_all()
        with self._switch.set_to(is_on):
            try:
                yield
            finally:
                self._review_all()

    def _replace_all_uses(self, replace_uses: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._switch.is_on:
            return replace_uses(*args, **kwargs)
        return self._descent.on_replace_all_uses(replace_uses, *args, **kwargs)

    def _review_all(self) -> None:
        with self._switch.set_to(False):
            for graph in self._last_editors:
                self.review(graph)

    def review(self, graph: fx.Graph) -> None:
        """Put the changes in this graph down to their editors. Call it while switched off."""
        last_editors = self._last_editors[graph]
        self._last_editors.discard(graph)
        for node, editor in list(last_editors.items()):
            self._review_node(node, editor)

    def _note_access(self, node: fx.Node) -> None:
        """Review the last editor's changes, if other code is now accessing the node's `meta`."""
        if not self._descent.knows(node):
            return
        editor, last_editors = self._find_editor(node), self._last_editors[node.graph]
        if node not in last_editors or last_editors[node] != editor:
            with self._switch.set_to(False):
                self._review_node(node, last_editors.get(node))
                # An exported module reads its inputs' `val` in each call, to check their sizes.
                if node.op != "placeholder" or (editor and editor.is_users):
                    self._on_access(node.graph)
            last_editors[node] = editor

    def _find_editor(self, node: fx.Node) -> Culprit | None:
        """Name the code that is accessing the node's `meta`. None if it is making the node.

        What a tracer, or the rest of torch, does to a node that it has made is part of making it.
        """
        for frame in walk_outwards(sys._getframe()):
            kind = kind_of(frame.f_code.co_filename, frame.f_code.co_qualname)
            if frame.f_code.co_filename.endswith(_TRACERS) or kind == "generated":
                return None
            if kind != "machinery":
                is_old = self._descent.of(node).derived in ("kept", "copied")
                return editor_at(frame) if kind == "user" or is_old else None
        return None

    def _review_node(self, node: fx.Node, editor: Culprit | None) -> None:
        if editor is None:
            self._descent.last_seen(node).meta = None
        self._descent.review([node], Author("", None, editor))
