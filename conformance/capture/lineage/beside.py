"""Keeping data beside a graph, without keeping the graph or its model alive."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from torch import fx

T = TypeVar("T")

_ATTRIBUTE = "_conformance_data"


class _Holder(dict[Any, Any]):
    def __reduce__(self) -> Any:
        return type(self), ()  # torch pickles graphs for its caches' keys


class BesideGraphs(Generic[T]):
    """A value for each graph, which is made when it is first asked for.

    A value may hold nodes, and so their graph. In a `WeakKeyDictionary` that would keep its own key
    alive, so the graph holds the value instead.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._graphs: WeakSet[fx.Graph] = WeakSet()

    def __getitem__(self, graph: fx.Graph) -> T:
        try:
            value: T = graph.__dict__[_ATTRIBUTE][self]
        except KeyError:
            value = vars(graph).setdefault(_ATTRIBUTE, _Holder())[self] = self._make()
            self._graphs.add(graph)
        return value

    def __contains__(self, graph: fx.Graph) -> bool:
        return self in vars(graph).get(_ATTRIBUTE, ())

    def __iter__(self) -> Iterator[fx.Graph]:
        return iter(list(self._graphs))

    def discard(self, graph: fx.Graph) -> None:
        self._graphs.discard(graph)
        holder = vars(graph).get(_ATTRIBUTE, {})
        holder.pop(self, None)
        if not holder:
            vars(graph).pop(_ATTRIBUTE, None)

    def clear(self) -> None:
        for graph in self:
            self.discard(graph)
