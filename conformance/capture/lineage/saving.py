"""Lineage through a file. A program that is saved and loaded keeps its ops, in their order."""

import operator
from collections.abc import Iterator
from typing import Any

from torch import fx

from conformance.capture.lineage.changes import checks_with_authors, comparable_meta
from conformance.capture.lineage.descent import Descent
from conformance.torch_internals.hooks import Hook
from conformance.torch_internals.names import Internals


class Saves:
    """Gives the nodes of a loaded program the history of those that were saved."""

    def __init__(self, descent: Descent) -> None:
        self._descent = descent
        self._saved: dict[object, list[fx.Node]] = {}

    def hooks(self) -> Iterator[Hook]:
        yield Internals.serialize, self._save
        yield Internals.deserialize, self._load

    def _save(
        self, serialize: Any, /, serializer: Any, exported_program: Any, **options: Any
    ) -> Any:
        nodes = _nodes(exported_program)
        for graph in {node.graph for node in nodes}:
            self._descent.assign_parents(graph)
        self._saved[_outline(nodes)] = nodes
        return serialize(serializer, exported_program, **options)

    def _load(self, deserialize: Any, /, *args: Any, **kwargs: Any) -> Any:
        loaded = deserialize(*args, **kwargs)
        nodes = _nodes(loaded)
        for node, saved in zip(nodes, self._saved.get(_outline(nodes), ()), strict=False):
            past = self._descent.of(saved)
            # What it lacked when it was saved is not the loader's doing.
            lacked = checks_with_authors() - comparable_meta(saved).keys()
            authors = dict.fromkeys(lacked, past.authors["node"]) if "node" in past.authors else {}
            history = self._descent.made(node, past.parents, "copied")
            history.inherit(past)
            history.authors = authors | past.authors | history.authors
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


def _outline(nodes: list[fx.Node]) -> object:
    """Return a key that is equal for a program before it is saved and after it is loaded."""
    return tuple((node.op, node.op == "placeholder" or str(node.target)) for node in nodes)
