"""Finding out which fields of a node a pass has changed."""

import copy
from collections.abc import Iterator

from torch import fx

from conformance.fields import all_fields
from conformance.rules.unjudged_keys import CENSUS, UNJUDGED_KEYS

ComparableMeta = dict[str, list[object]]
"""By check, the values of its keys."""

KEYS_OF_CHECK = {name: field.keys for name, field in all_fields().items()}
CHECKS = frozenset({*KEYS_OF_CHECK, CENSUS})
_LISTED = frozenset(UNJUDGED_KEYS).union(*KEYS_OF_CHECK.values())
_FOLLOWING_THE_OP = {name for name, field in all_fields().items() if field.follows_op}
# A container is copied, as passes edit it in place.
_COMPARABLE = [
    (name, key, field.comparable or copy.copy)
    for name, field in all_fields().items()
    for key in field.keys
]


def unlisted_keys(node: fx.Node) -> tuple[str, ...]:
    """Return the keys of the node's `meta` that no rule judges, and that no reason excuses."""
    return tuple(sorted(map(str, node.meta.keys() - _LISTED)))


def differing_fields(a: ComparableMeta, b: ComparableMeta) -> set[str]:
    """Return the names of the fields in which two results of `comparable_meta` differ."""
    return {check for check in a.keys() | b.keys() if a.get(check) != b.get(check)}


def carries_provenance(new: fx.Node, old: fx.Node) -> bool:
    """Whether the `from_node` of `new` contains that of `old`.

    A rewrite does not copy `from_node`: it nests the old chain in a longer one.
    """
    theirs, ours = old.meta.get("from_node"), list(sources_in(new.meta.get("from_node")))
    return isinstance(theirs, list) and all(each in ours for each in theirs)


def sources_in(from_node: object) -> Iterator[object]:
    """Walk a `from_node` chain, each entry before those nested in it."""
    for each in from_node if isinstance(from_node, list) else ():
        yield each
        yield from sources_in(getattr(each, "from_node", None))


def comparable_meta(node: fx.Node) -> ComparableMeta:
    """Return the node's `meta` in a form that later edits do not reach, to compare with."""
    meta = node.meta
    found: ComparableMeta = {}
    for check, key, comparable in _COMPARABLE:
        if key in meta:
            found.setdefault(check, []).append((key, comparable(meta[key])))
    for check in _FOLLOWING_THE_OP & found.keys():
        found[check].append(node.target)
    if not _LISTED.issuperset(meta):
        found[CENSUS] = [*unlisted_keys(node)]
    return found
