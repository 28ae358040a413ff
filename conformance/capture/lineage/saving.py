"""Lineage through a file. A program that is saved and loaded keeps its ops, in their order."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import fx

from conformance.capture.lineage.changes import checks_with_authors, comparable_meta
from conformance.capture.lineage.descent import Descent, History
from conformance.torch_internals.hooks import Hook
from conformance.torch_internals.names import Internals


class Saves:
    """Gives the nodes of a loaded program the history of those that were saved."""

    def __init__(self, descent: Descent) -> None:
        self._descent = descent
        self._saved: dict[int, list[History]] = {}

    def hooks(self) -> Iterator[Hook]:
        yield Internals.serialize, self._save
        yield Internals.deserialize, self._load

    def _save(
        self, serialize: Any, /, serializer: Any, exported_program: Any, **options: Any
    ) -> Any:
        serialized = serialize(serializer, exported_program, **options)
        nodes = _nodes(exported_program)
        for graph in {node.graph for node in nodes}:
            self._descent.assign_parents(graph)
        self._saved[_outline(serialized.exported_program)] = [*map(self._as_saved, nodes)]
        return serialized

    def _as_saved(self, node: fx.Node) -> History:
        past = self._descent.of(node)
        # What it lacked when it was saved is not the loader's doing.
        lacked = checks_with_authors() - comparable_meta(node).keys()
        authors = dict.fromkeys(lacked, past.authors["node"]) if "node" in past.authors else {}
        return replace(past, authors=authors | past.authors)

    def _load(
        self, deserialize: Any, /, loader: Any, exported_program: Any, *args: Any, **kwargs: Any
    ) -> Any:
        saved = self._saved.get(_outline(exported_program), ())
        loaded = deserialize(loader, exported_program, *args, **kwargs)
        for node, past in zip(_nodes(loaded), saved, strict=False):
            history = self._descent.made(node, past.parents, "copied", past.ancestry)
            history.inherit(past)
            history.authors = past.authors | history.authors
        return loaded


def _nodes(program: Any) -> list[fx.Node]:
    """List the program's inputs and calls, without the `getitem`s that the loader makes anew."""
    return [
        node
        for module in program.graph_module.modules()
        if isinstance(module, fx.GraphModule)
        for node in module.graph.nodes
        if node.op in ("placeholder", "call_function") and node.target is not operator.getitem
    ]


def _outline(serialized: Any) -> int:
    """Return a key that is equal for a serialized program and for the same one read from a file."""
    graph = serialized.graph_module.graph
    nodes = ((node.target, *sorted(node.metadata.items())) for node in graph.nodes)
    return hash((len(graph.inputs), *nodes))
