"""Which node each entry of `from_node` really names.

An entry keeps only a node's name, its target and the address of its graph, which is often gone by
the next stage. So we note the node itself as torch makes the entry.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from torch import fx

from conformance.capture.lineage.changes import sources_in
from conformance.capture.lineage.descent import Descent, History
from conformance.torch_internals.hooks import Hook
from conformance.torch_internals.names import Internals


class NamedSources:
    """Resolves the entries of `from_node` to the frozen nodes that they stand for."""

    def __init__(self, descent: Descent) -> None:
        self._descent = descent
        self._named: dict[object, History] = {}
        # An entry that is older than the first stage stands for the nodes that have it there.
        self._first_holders: dict[object, set[int]] = defaultdict(set)

    def hooks(self) -> Iterator[Hook]:
        yield Internals.make_source, self._make_source

    def _make_source(self, make: Any, /, source: Any, node: Any, *args: Any, **kwargs: Any) -> None:
        make(source, node, *args, **kwargs)
        if node:
            self._named[_key(source)] = self._descent.of(node)

    def of(self, node: fx.Node) -> tuple[tuple[int, ...] | None, ...]:
        """Resolve each entry of the node's chain, as `GraphNode.named_sources` holds them."""
        chain = sources_in(node.meta.get("from_node"))
        return tuple(self._resolve(_key(source)) for source in chain)

    def note_first(self, node: fx.Node, number: int) -> None:
        """Note the entries of a node that has no parents, and was frozen with this id."""
        for source in sources_in(node.meta.get("from_node")):
            self._first_holders[_key(source)].add(number)

    def _resolve(self, key: object) -> tuple[int, ...] | None:
        named = self._named.get(key)
        if named is None and key not in self._first_holders:
            return None
        parents = named.parents if named else ()
        ids = {parent.id for parent in parents}
        return tuple(sorted(ids or self._first_holders.get(key, set())))


def _key(source: object) -> object:
    return tuple(getattr(source, name, None) for name in ("graph_id", "name", "target"))
