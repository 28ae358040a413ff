"""Finding out which fields of a node a pass has changed."""

import copy
import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from torch import fx

from conformance.data.claims import BASE
from conformance.judge.census import CENSUS, UNJUDGED_KEYS
from conformance.judge.field import ByIdentity, val_in
from conformance.judge.fields import added_fields, all_fields
from conformance.torch_internals.modes import may_alias

ComparableMeta = dict[str, list[object]]
"""By check, the values of its keys."""


@cache
def keys_by_check() -> dict[str, tuple[str, ...]]:
    return {name: (*field.keys, *field.compared_with) for name, field in all_fields().items()}


@cache
def checks_with_authors() -> frozenset[str]:
    return frozenset({*keys_by_check(), CENSUS})


@cache
def _listed_keys() -> frozenset[str]:
    return frozenset(UNJUDGED_KEYS).union(*keys_by_check().values())


@cache
def _comparables() -> list[tuple[str, str, Callable[[Any], object]]]:
    # A container is copied, as passes edit it in place.
    return [
        (name, key, field.comparable or copy.copy)
        for name, field in all_fields().items()
        for key in keys_by_check()[name]
    ]


def unlisted_keys(node: fx.Node) -> tuple[str, ...]:
    """Return the keys of the node's `meta` that no rule judges, and that no reason excuses."""
    return tuple(sorted(map(str, node.meta.keys() - _listed_keys())))


def differing_fields(a: ComparableMeta, b: ComparableMeta) -> set[str]:
    """Return the names of the fields in which two results of `comparable_meta` differ."""
    return {check for check in a.keys() | b.keys() if a.get(check) != b.get(check)}


def base_of(node: fx.Node) -> object:
    """Return something that is equal for as long as the node's first input has the same `val`."""
    return ByIdentity(_base_value(node))


def _base_value(node: fx.Node) -> object:
    first = node.args[0] if node.args else None
    return val_in(first.meta) if isinstance(first, fx.Node) else None


def carries_provenance(new: fx.Node, old: fx.Node) -> bool:
    """Whether the `from_node` of `new` contains that of `old`.

    A rewrite does not copy `from_node`: it nests the old chain in a longer one.
    """
    theirs, ours = old.meta.get("from_node"), list(sources_in(new.meta.get("from_node")))
    return isinstance(theirs, list) and all(source in ours for source in theirs)


def sources_in(from_node: object) -> Iterator[object]:
    """Walk a `from_node` chain, each entry before those nested in it."""
    for source in from_node if isinstance(from_node, list) else ():
        yield source
        yield from sources_in(getattr(source, "from_node", None))


def comparable_meta(node: fx.Node) -> ComparableMeta:
    """Return the node's `meta` in a form that later edits do not reach, to compare with."""
    meta = node.meta
    found: ComparableMeta = {}
    for check, key, comparable in _comparables():
        if key in meta:
            found.setdefault(check, []).append((key, comparable(meta[key])))
    if "fake_value" in found and may_alias(node.target):
        # Whoever gives it this op, or another base, has to bring its `val` into line.
        found[BASE] = [base_of(node)]
        found["fake_value"] += node.target, *found[BASE]
    if not _listed_keys().issuperset(meta):
        found[CENSUS] = [*unlisted_keys(node)]
    return found


class Look(NamedTuple):
    """A node's `meta` as it was at one time."""

    comparable: ComparableMeta
    objects: list[object]  # while these stay the very same, so does `comparable`


def look_at(node: fx.Node, earlier: Look | None) -> Look:
    """Look at the node's `meta`. Most passes leave most nodes alone, and then this is `earlier`."""
    objects = _list_objects(node)
    is_untouched = (
        earlier
        and len(objects) == len(earlier.objects)
        and all(map(operator.is_, objects, earlier.objects))
        and _added_keys().isdisjoint(node.meta)  # their `comparable` may look deeper
    )
    return earlier if earlier and is_untouched else Look(comparable_meta(node), objects)


def _list_objects(node: fx.Node) -> list[object]:
    """List all that the built-in fields compare: each value, and the items of each container."""
    meta = node.meta
    objects = [node.target, _base_value(node), *meta, *meta.values()]
    for value in meta.values():
        if issubclass(type(value), dict):  # `isinstance` would go on to ask for its `__class__`
            objects += len(value), *value, *value.values()
        elif issubclass(type(value), list):
            objects += len(value), *value
    return objects


@cache
def _added_keys() -> frozenset[str]:
    return frozenset().union(*(keys_by_check()[name] for name in added_fields()))
