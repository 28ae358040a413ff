"""Finding the statement of a user's pass that changes a field, where its `def` would be blamed."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from msgspec.structs import replace
from torch import fx

from conformance.capture.lineage.culprits import culprit_at
from conformance.capture.lineage.descent import Descent
from conformance.data.trace import Author
from conformance.torch_internals.meta_access import Switch, noting_accesses
from conformance.torch_internals.source_files import is_users_code
from conformance.torch_internals.stacks import walk_outwards


@contextmanager
def blaming_statements(descent: Descent, get_author: Callable[[], Author]) -> Iterator[None]:
    """Put each change of an existing node down to the line at which its author accessed `meta`."""
    last: dict[fx.Node, Author] = {}
    switch = Switch(False)

    def note_access(node: fx.Node) -> None:
        frame = sys._getframe(2)  # the caller of the property
        if author := last.pop(node, None):
            descent.review([node], author)
        if not (is_users_code(frame.f_code.co_filename) and descent.knows(node)):
            return
        if descent.last_seen(node).meta is None and descent.of(node).derived == "kept":
            descent.review([node], None)  # the first look since it was frozen
        if descent.last_seen(node).meta is not None:  # else the pass is still making it
            last[node] = _at_running_line(get_author(), frame)

    with noting_accesses(note_access, switch), switch.set_to(True):
        yield
    for node, author in last.items():
        descent.review([node], author)


def _at_running_line(author: Author, innermost: FrameType) -> Author:
    if author.culprit is None:
        return author
    running = map(culprit_at, walk_outwards(innermost))
    line = next((at.line for at in running if at.name == author.culprit.name), author.culprit.line)
    return replace(author, culprit=replace(author.culprit, line=line))
