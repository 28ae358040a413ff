"""Finding the statement of a user's pass that changes a field, where its `def` would be blamed."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from msgspec.structs import replace
from torch import fx

from conformance.capture.lineage.culprits import culprit_at
from conformance.capture.lineage.descent import Descent
from conformance.data.trace import Author
from conformance.torch_internals.hooks import never_compile
from conformance.torch_internals.names import internals
from conformance.torch_internals.patching import patched
from conformance.torch_internals.source_files import is_users_code
from conformance.torch_internals.stacks import walk_outwards


@contextmanager
def blaming_statements(descent: Descent, get_author: Callable[[], Author]) -> Iterator[None]:
    """Put each change of an existing node down to the line at which its author accessed `meta`."""
    last: dict[fx.Node, Author] = {}

    def note_access(node: fx.Node, frame: FrameType) -> None:
        if author := last.pop(node, None):
            descent.review([node], author)
        if not (is_users_code(frame.f_code.co_filename) and descent.knows(node)):
            return
        if descent.last_seen(node).meta is None and descent.of(node).derived == "kept":
            descent.review([node], None)  # the first look since it was frozen
        if descent.last_seen(node).meta is not None:  # else the pass is still making it
            last[node] = _at_running_line(get_author(), frame)

    with _noting_accesses(note_access):
        yield
    for node, author in last.items():
        descent.review([node], author)


@contextmanager
def _noting_accesses(note: Callable[[fx.Node, FrameType], None]) -> Iterator[None]:
    """Call `note` before this thread reads or writes a node's `meta`, with the frame that does."""
    slot = inspect.getattr_static(fx.Node, "meta", internals.node_meta)
    threads = {threading.get_ident()}  # emptied at the end, which the property may outlast

    def read(node: fx.Node) -> Any:
        if threading.get_ident() in threads:
            note(node, sys._getframe(1))
        return slot.__get__(node)

    def write(node: fx.Node, meta: Any) -> None:
        if threading.get_ident() in threads:
            note(node, sys._getframe(1))
        slot.__set__(node, meta)

    for function in (read, write, note):
        never_compile(function.__code__)
    with patched(fx.Node, "meta", property(read, write)):
        try:
            yield
        finally:
            threads.clear()


def _at_running_line(author: Author, innermost: FrameType) -> Author:
    if author.culprit is None:
        return author
    running = map(culprit_at, walk_outwards(innermost))
    line = next((at.line for at in running if at.name == author.culprit.name), author.culprit.line)
    return replace(author, culprit=replace(author.culprit, line=line))
