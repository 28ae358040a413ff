"""Finding out which fields of a node a pass has changed."""

import copy
from collections.abc import Iterator

from torch import fx

from conformance.fields import all_fields

ComparableMeta = dict[str, object]

CHECK_OF_KEY = {key: name for name, field in all_fields().items() for key in field.keys}
CHECKS = frozenset(CHECK_OF_KEY.values())
# A container is copied, as passes edit it in place.
_COMPARABLE = {
    key: all_fields()[name].comparable or copy.copy for key, name in CHECK_OF_KEY.items()
}


def differing_fields(a: ComparableMeta, b: ComparableMeta) -> set[str]:
    """Return the names of the fields in which two results of `comparable_meta` differ."""
    return {check for key, check in CHECK_OF_KEY.items() if a.get(key) != b.get(key)}


def carries_provenance(new: fx.Node, old: fx.Node) -> bool:
    """Whether the `from_node` of `new` contains that of `old`.

    A rewrite does not copy `from_node`: it nests the old chain in a longer one.
    """
    theirs, ours = old.meta.get("from_node"), list(_nested(new.meta.get("from_node")))
    return isinstance(theirs, list) and all(each in ours for each in theirs)


def _nested(sources: object) -> Iterator[object]:
    for each in sources if isinstance(sources, list) else ():
        yield each
        yield from _nested(getattr(each, "from_node", None))


def comparable_meta(node: fx.Node) -> ComparableMeta:
    """Return the node's `meta` in a form that later edits do not reach, to compare with."""
    return {key: _COMPARABLE[key](value) for key, value in node.meta.items() if key in _COMPARABLE}
