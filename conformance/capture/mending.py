"""`keep_metadata`, which fills in what a pass has left out. It runs in users' production code.

Lineage gives each new node its parents, by the users that the pass has moved to it:

    before                   after the pass          origin of    `from_node` names
    mm  = mm(x, w)           cast  = to(x)           mm           what `mm`'s does
    add = add(mm, b)         addmm = addmm(cast, w)  mm           mm, add

docs/pass-authors.md has the table that this follows.
"""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from operator import attrgetter, getitem
from typing import Any, TypeVar, cast

from torch import fx
from torch.fx.traceback import NodeSource, NodeSourceAction

from conformance.capture.fake_values import Bindings, FakeValues, describe
from conformance.capture.lineage.changes import sources_in
from conformance.capture.lineage.descent import History
from conformance.capture.lineage.observer import Observer
from conformance.capture.nested_graphs import calls_graph, find_graph, list_graphs
from conformance.data.errors import InputError
from conformance.data.pipelines import name_of
from conformance.judge.field import val_in
from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.modes import always_aliases
from conformance.torch_internals.names import Internals

PassT = TypeVar("PassT", bound=Callable[..., Any])

_ORIGIN = (
    *("stack_trace", "custom", "nn_module_stack", "fwd_nn_module_stack", "original_aten"),
    *("source_fn_stack", "fwd_source_fn_stack", "torch_fn", "debug_handle"),
)
_AUTOGRAD = ("seq_nr", "partitioner_tag", "is_gradient_acc", "autograd_backward")
# A pass may take a node out of a checkpointed region, so only new nodes get these.
_CHECKPOINT = ("recompute", "ac_graph_id", "has_backward_hook")


def keep_metadata(pass_: PassT) -> PassT:
    """Return the pass, so wrapped that its nodes get the metadata which it leaves out.

    The pass takes a `GraphModule`, a `Graph` or an `ExportedProgram`, and edits it or returns a new
    one. It may be a function, a method, an object or a class. The wrapper raises an InputError that
    names the node if it cannot tell which call of the model a new node stands for.
    """
    if isinstance(pass_, type):
        return cast(PassT, _subclass(pass_))
    if not callable(pass_):
        raise InputError(f"keep_metadata takes a pass, and not {type(pass_).__name__}")
    if hasattr(pass_, "__name__") or isinstance(pass_, functools.partial):
        return cast(PassT, _wrap(pass_, name_of(pass_)))
    # Inductor asks an object for its class and its `uuid`. The twin shares the object's state.
    twin: Any = object.__new__(_subclass(type(pass_)))
    twin.__dict__ = vars(pass_)
    return cast(PassT, twin)


def _subclass(kind: Any) -> Any:
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    return type(kind)(
        kind.__name__, (kind,), {"__call__": _wrap(kind.__call__, kind.__name__), **names}
    )


def _wrap(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def run_and_mend(*args: Any, **kwargs: Any) -> Any:
        given = next(filter(find_graph, [*args, *kwargs.values()]), None)
        if given is None:
            raise InputError(f"{name} was called without a GraphModule or a Graph to mend")
        with closing(Observer(names_authors=False)) as observer:
            mender = _Mender(observer, find_graph(given), name)
            with hooked(*observer.graph_hooks(), (Internals.node_copy, mender.note_template)):
                returned = function(*args, **kwargs)
            mender.mend(find_graph(returned) or find_graph(given))
        return returned

    run_and_mend.__name__ = name
    return run_and_mend


@dataclass(frozen=True, slots=True)
class _Former:
    """A node as it was before the pass."""

    node: fx.Node
    target: Any
    arguments: Any
    meta: dict[str, Any]

    @property
    def is_call(self) -> bool:
        return bool(self.node.op.startswith("call"))


class _Mender:
    """Remembers the graphs before one run of a pass, and mends them after it."""

    def __init__(self, observer: Observer, graph: fx.Graph, pass_name: str) -> None:
        self._observer, self._descent = observer, observer.descent
        self._graph, self._pass_name = graph, pass_name
        self._module = graph.owning_module
        self._module_meta = dict(getattr(self._module, "meta", {}))
        self._values = FakeValues(graph)
        self._by_node = {
            node: _Former(node, node.target, (node.args, node.kwargs), dict(node.meta))
            for inner in _graphs_in(graph)
            for node in inner.nodes
        }
        self._by_id = {self._descent.freeze(n)[0]: former for n, former in self._by_node.items()}
        self._templates: dict[fx.Node, dict[str, Any]] = {}  # the `meta` that each copy came with

    def note_template(self, node_copy: Any, /, graph: Any, node: Any, *args: Any, **kw: Any) -> Any:
        """Hook `node_copy`. What a copy of a replacement's node comes with is not the model's."""
        copied = node_copy(graph, node, *args, **kw)
        if not self._descent.of(copied).parents and node.graph is not graph:
            self._templates[copied] = dict(copied.meta)
        return copied

    def mend(self, graph: fx.Graph) -> None:
        self._observer.link_ends(graph, self._graph)
        if hasattr(graph.owning_module, "meta"):
            graph.owning_module.meta = self._module_meta | graph.owning_module.meta
        for inner in _graphs_in(graph):
            self._descent.assign_parents(inner, force=True)
            suspects = {node for node in inner.nodes if self._mend_origin(node)}
            self._values.update(
                inner, self._owner(inner), suspects, self._former_inputs, self._former_bindings
            )

    def _owner(self, graph: fx.Graph) -> Any:
        """Return the module with a graph's attributes. A new graph will be put in the given one."""
        return graph.owning_module or self._module

    def _mend_origin(self, node: fx.Node) -> bool:
        """Fill in the node's origin and history. Return whether its value may be stale."""
        history = self._descent.of(node)
        parents = self._parents(history)
        if parents and history.derived in ("kept", "copied"):
            former = self._by_node.get(node, parents[0])
            is_call = former.is_call
            keys = (*_ORIGIN, *_AUTOGRAD, "from_node") if is_call else former.meta
            _fill(node, former.meta, [*keys, *(() if node is former.node else _CHECKPOINT)])
            return self._has_changed(node, former)
        owner = self._owner(node.graph)
        # The call of a partition needs no origin, as the nodes in the partition have theirs.
        if node.op.startswith("call") and not (owner and calls_graph(node, owner)):
            self._give_origin(node, history, [parent for parent in parents if parent.is_call])
        return True

    def _parents(self, history: History) -> list[_Former]:
        return [self._by_id[number] for number in sorted({p.id for p in history.parents})]

    def _give_origin(self, node: fx.Node, history: History, parents: list[_Former]) -> None:
        for key, value in self._templates.get(node, {}).items():
            if node.meta.get(key) is value:
                del node.meta[key]
        if not parents:
            self._require_origin(node, history)
            return
        replaced = self._parents_replaced(history, parents)
        origin = max(replaced or parents, key=functools.partial(_fitness, node))
        if history.derived == "traced":  # the tracer has numbered it by its own autograd
            node.meta.pop("seq_nr", None)
        _fill(node, origin.meta, (*_ORIGIN, *_AUTOGRAD, *_CHECKPOINT))
        self._record(node, replaced, origin)

    def _parents_replaced(self, history: History, parents: list[_Former]) -> list[_Former]:
        beside = {self._by_id[number].node for number in history.beside}
        return [parent for parent in parents if parent.node not in beside]

    def _require_origin(self, node: fx.Node, history: History) -> None:
        """Raise unless a node without parents has an origin, or has no need of one."""
        if node.target is getitem and isinstance(node.args[0], fx.Node):  # an unused result
            _fill(node, node.args[0].meta, (*_ORIGIN, *_AUTOGRAD, *_CHECKPOINT, "from_node"))
            return
        is_written = any(node.meta.get(key) for key in ("stack_trace", "nn_module_stack"))
        if not (is_written or history.parents):
            raise InputError(
                f"keep_metadata cannot tell where the node {node.format_node()} of the pass "
                f"{self._pass_name} comes from, because it replaces no node. Give it the "
                "metadata of the node that it belongs to, as in `new.meta = dict(old.meta)`"
            )

    def _record(self, node: fx.Node, replaced: list[_Former], origin: _Former) -> None:
        """Name each replaced node in `from_node`. An inserted node keeps its origin's history."""
        written = node.meta.get("from_node") or []
        if not replaced:
            _fill(node, origin.meta, ["from_node"])
            return
        if any(written is parent.meta.get("from_node") for parent in replaced):
            written = []  # the entry for that node holds it
        named = {(source.name, source.graph_id) for source in sources_in(written)}  # type: ignore[attr-defined]
        unnamed = (old.node for old in replaced if (old.node.name, id(old.node.graph)) not in named)
        sources = (NodeSource(old, self._pass_name, NodeSourceAction.REPLACE) for old in unnamed)
        node.meta["from_node"] = [*written, *sources]

    def _has_changed(self, node: fx.Node, former: _Former) -> bool:
        """Whether an old node may now have another value, even if its inputs' are the same."""
        value = val_in(node.meta)
        if value is not val_in(former.meta):
            return True
        if node.op == "get_attr" and (owner := self._owner(node.graph)):
            held = attrgetter(node.target)(owner)
            return describe(held) != describe(value)
        if node.op == "placeholder" or (value is None and not node.users):
            return False
        if node.op == "call_module":  # the pass may have changed the module
            return True
        lost_tensor_meta = "tensor_meta" in former.meta and "tensor_meta" not in node.meta
        is_edited = node.target is not former.target or (node.args, node.kwargs) != former.arguments
        is_copy = node is not former.node and node.target is former.target
        if is_copy and is_edited:  # a copy reads other nodes, which may well have the same values
            now = fx.map_arg((node.args, node.kwargs), lambda source: val_in(source.meta))
            is_edited = describe(now) != describe(self._former_inputs(node))
        return is_edited or lost_tensor_meta or value is None

    def _former_inputs(self, node: fx.Node) -> Any:
        former = self._by_node.get(node) or self._parents(self._descent.of(node))[0]
        return fx.map_arg(former.arguments, lambda source: val_in(self._by_node[source].meta))

    def _former_bindings(self, node: fx.Node) -> Bindings:
        parents = self._parents(self._descent.of(node))
        return {s: p for old in parents for s, p in old.meta.get("unbacked_bindings", {}).items()}


def _graphs_in(graph: fx.Graph) -> Iterator[fx.Graph]:
    """Yield the graph, after those that are nested in it."""
    owner = graph.owning_module
    yield from (inner for inner in (list_graphs(owner) if owner else ()) if inner is not graph)
    yield graph


def _fill(node: fx.Node, origin: dict[str, Any], keys: Any) -> None:
    """Give a node the keys that it lacks, and those of `custom` too."""
    meta = node.meta
    for key in keys:
        if key in origin and meta.get(key) is None:
            is_container = isinstance(origin[key], dict | list)
            meta[key] = copy.copy(origin[key]) if is_container else origin[key]
    if "custom" in origin and not meta["custom"].keys() >= origin["custom"].keys():
        meta["custom"] = origin["custom"] | meta["custom"]


def _fitness(node: fx.Node, parent: _Former) -> tuple[int, ...]:
    """Rank a parent as a node's origin: one that fits what the pass wrote, and does the work."""
    agreeing = sum(key in node.meta and node.meta[key] == parent.meta.get(key) for key in _ORIGIN)
    does_work = not (always_aliases(parent.target) or parent.target is getitem)
    has_origin = bool(parent.meta.get("stack_trace")) and not parent.meta.get("is_gradient_acc")
    return agreeing, has_origin, parent.target == node.target, does_work
