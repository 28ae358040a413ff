"""Watching graphs being built. Each hook calls what it wraps, and changes nothing of torch's."""

import linecache
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from operator import attrgetter
from types import FrameType
from typing import Any

import torch
from torch import fx

from conformance.capture.lineage.authors import Authors
from conformance.capture.lineage.beside import BesideGraphs
from conformance.capture.lineage.changes import base_of
from conformance.capture.lineage.descent import Descent, History
from conformance.capture.lineage.sources import NamedSources
from conformance.capture.nested_graphs import has_graph
from conformance.data.claims import BASE
from conformance.data.trace import Author, Parent, Phase
from conformance.torch_internals.autograd import Engine, next_seq_nr
from conformance.torch_internals.hooks import Hook, hooked, hooks_caller
from conformance.torch_internals.modes import may_alias
from conformance.torch_internals.names import Internals, internals
from conformance.torch_internals.op_names import target_text
from conformance.torch_internals.stacks import kind_of, line_in_dynamo

_ASSIGNED = re.compile(r"\s*(\w+)")
_NOBODY = Author("")
_observer: ContextVar["Observer | None"] = ContextVar("observer", default=None)


class _AtWork(threading.local):
    """What a thread is in the middle of."""

    def __init__(self) -> None:
        self.engine = Engine()
        self.traced_op: Any = None  # the outermost ATen op that a tracer is recording
        self.running: list[fx.Node | None] = []  # interpreted nodes; None for autograd's engine
        self.differentiates: dict[int, History] = {}  # by sequence number
        self.last_author = _NOBODY


def _ignore(_graph: fx.Graph) -> None:
    pass


class Observer:
    """Hooks FX and autograd, and tells `Descent` what each new node is made from."""

    def __init__(self, *, names_authors: bool = True) -> None:
        self.descent = Descent(names_authors=names_authors)
        self.authors = Authors(self.descent)
        self.sources = NamedSources(self.descent)
        # They are told of a graph that gains or loses a node, and of one that is being traced.
        self.on_edit: Callable[[fx.Graph], None] = _ignore
        self.on_trace: Callable[[fx.Graph], None] = _ignore
        self._now = _AtWork()
        self._names = BesideGraphs[dict[str, fx.Node]](dict)
        # Gives the node of the view that functionalization is rebuilding.
        self._stale_view = internals.replay_node

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """Make this the observer that `current` returns, in this context."""
        token = _observer.set(self)
        try:
            yield
        finally:
            _observer.reset(token)

    def end_tracing(self) -> None:
        """Forget what only matters while this thread is in a compiler."""
        self._now.engine, self._now.differentiates = Engine(), {}

    def close(self) -> None:
        """Take all that we have kept beside them off the graphs."""
        self.descent.forget()
        self._names.clear()

    def hooks(self) -> Iterator[Hook]:
        yield from self.graph_hooks()
        yield Internals.run_backward, self._run_backward
        yield Internals.trace_op, self._trace_op
        yield from self.authors.hooks()
        yield from self.sources.hooks()

    def graph_hooks(self) -> Iterator[Hook]:
        """Yield the hooks that are enough to find the parents of a pass's nodes."""
        yield Internals.create_node, self.create_node
        yield Internals.node_copy, self._node_copy
        yield Internals.erase_node, self.erase_node
        yield Internals.replace_all_uses_with, self.descent.note_stand_in
        yield Internals.run_node, self._run_node

    def link_ends(self, graph: fx.Graph, former: fx.Graph) -> None:
        """Make the inputs and the output of a graph that a pass has built copies of the former's.

        The output then shows which nodes replace the former results.
        """
        for op in ("placeholder", "output") if graph is not former else ():
            nodes, originals = graph.find_nodes(op=op), former.find_nodes(op=op)
            for node, original in zip(nodes, originals, strict=False):
                if len(nodes) == len(originals) and not self.descent.of(node).parents:
                    self.descent.copied(node, original)

    def _trace_op(self, trace: Any, /, mode: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
        outer, self._now.traced_op = self._now.traced_op, self._now.traced_op or op
        try:
            return trace(mode, op, *args, **kwargs)
        finally:
            self._now.traced_op = outer

    def create_node(self, create: Any, /, *args: Any, **kwargs: Any) -> fx.Node:
        node: fx.Node = create(*args, **kwargs)
        self.on_edit(node.graph)
        self.note_partition_calls([node], node.graph.owning_module)
        maker, generated = _making_frames()
        author = self.authors.of(node, maker) if self.descent.names_authors else _NOBODY
        self._now.last_author = author
        if maker and (original := self._copied_by_hand(node, maker)):
            self._note_copy(node, original, author)
            return node
        if self._now.traced_op:
            self.descent.of(node).decomposed_from = frozenset([target_text(self._now.traced_op)])
        source, phases = (None, ()) if node.op == "placeholder" else self._source(generated)
        if source is None:
            self.descent.made(node, frozenset(), "").authors = {"node": author}
            return node
        parents = frozenset(
            parent if phase == "forward" else Parent(parent.id, phase)
            for parent in source.parents
            for phase in phases
        )
        derived = "traced" if "forward" in phases else "differentiated"
        history = self.descent.made(node, parents, derived, source.ancestry)
        history.beside = source.beside
        history.stands_in_for = source.stands_in_for | self._rebuilt_for()
        history.decomposed_from = history.decomposed_from or source.decomposed_from
        # Tracing only hands on what a pass did to the node that is traced.
        history.authors = source.authors
        if source.derived != "replaced":
            history.authors = history.authors | {"node": author}
        return node

    def note_partition_calls(self, nodes: Iterable[fx.Node], owner: object) -> None:
        """Note which of these nodes call a graph, before a backend puts compiled code there."""
        for node in (node for node in nodes if node.op == "call_module"):
            with suppress(AttributeError):  # the graph may have no owner yet
                self.descent.of(node).called_graph |= has_graph(attrgetter(node.target)(owner))

    def _rebuilt_for(self) -> frozenset[int]:
        """If a stale view is being rebuilt, return the ids of the node that is about to read it."""
        reader = self._now.running[-1] if self._now.running and self._stale_view() else None
        return frozenset(
            parent.id for parent in (self.descent.of(reader).parents if reader else ())
        )

    def _copied_by_hand(self, node: fx.Node, maker: FrameType) -> fx.Node | None:
        """Return the original of a node that was copied without `node_copy`, if there is one.

        A loop that rebuilds a graph, as `split_module` does, has the original in a local variable.
        """
        if hooks_caller() is not maker or not node.op.startswith("call"):
            return None
        held = (value for value in maker.f_locals.values() if isinstance(value, fx.Node))
        similar = {e for e in held if e.graph is not node.graph and _target(e) == _target(node)}
        if len(similar) > 1:  # such as its last copy, in another graph
            ours = self._now.last_author
            similar = {other for other in similar if self.descent.of(other).inserter != ours}
        if len(similar) > 1:
            similar = {other for other in similar if other.name == node.name}
        return similar.pop() if len(similar) == 1 else None

    def _node_copy(self, node_copy: Any, /, graph: Any, node: Any, *args: Any, **kw: Any) -> Any:
        copy = node_copy(graph, node, *args, **kw)
        self._note_copy(copy, node, self._now.last_author)
        return copy

    def _note_copy(self, copy: fx.Node, node: fx.Node, inserter: Author) -> None:
        if node.graph is not copy.graph:
            self.descent.assign_parents(node.graph)
        was_copied = self.descent.has_copy(node, copy.graph)
        original, history = self.descent.of(node), self.descent.copied(copy, node)
        is_template = self.authors.is_rewriting and not history.parents  # a pattern's replacement
        is_inlined_again = was_copied and not history.parents
        earlier = {} if is_template or is_inlined_again else original.authors
        history.authors = {"node": inserter} | earlier
        if may_alias(copy.target) and base_of(copy) != base_of(node):
            history.authors |= dict.fromkeys((BASE, "fake_value"), inserter)
        history.inserter = None if node.graph is copy.graph else inserter
        self.descent.last_seen(copy).meta = self.descent.last_seen(node).meta
        if original.derived == "replaced" and history.parents:
            history.derived = original.derived

    def erase_node(self, erase: Any, /, graph: fx.Graph, to_erase: fx.Node) -> Any:
        if not internals.is_erased(to_erase):
            self.on_edit(graph)
            self.descent.before_erase(to_erase)
        return erase(graph, to_erase)

    def _run_node(self, run: Any, /, interpreter: fx.Interpreter, n: fx.Node) -> Any:
        self.on_trace(n.graph)
        self.descent.assign_parents(n.graph)
        history = self.descent.of(n)
        if not history.parents:  # a helper graph, which works for whatever runs it
            return run(interpreter, n)
        first = next_seq_nr()
        self._now.running.append(n)
        try:
            return run(interpreter, n)
        finally:
            self._now.running.pop()
            for seq_nr in range(first, next_seq_nr()):
                self._now.differentiates.setdefault(seq_nr, history)

    def _run_backward(self, run: Any, /, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not internals.detect_fake_mode():  # real tensors, and nothing is being traced
            return run(outputs, *args, **kwargs)
        self._now.engine.watch(getattr(output, "grad_fn", None) for output in outputs)
        self._now.running.append(None)
        try:
            return run(outputs, *args, **kwargs)
        finally:
            self._now.running.pop()

    def _source(self, generated: FrameType | None) -> tuple[History | None, tuple[Phase, ...]]:
        """Return the history of the node being run, rebuilt or differentiated, and the phases."""
        if stale := self._stale_view():
            return self.descent.of(stale), ("forward",)
        at_work = self._now.engine.running() if None in self._now.running else None
        differentiated = self._now.differentiates.get(at_work[0]) if at_work else None
        backward = (at_work[1],) if at_work and differentiated else ()
        running = self._generating(generated)
        if running and torch.is_grad_enabled():
            self._now.differentiates.setdefault(next_seq_nr() - 1, running)
        if not running and self._now.running and self._now.running[-1]:
            running = self.descent.of(self._now.running[-1])
        # A backward may run its forward again, and that is then part of both.
        return (running, ("forward", *backward)) if running else (differentiated, backward)

    def _generating(self, frame: FrameType | None) -> History | None:
        """Return the history of the node whose generated line is running, or is read by Dynamo."""
        module, line = _running_line(frame) if frame else line_in_dynamo()
        graph = getattr(module, "graph", None)
        if not isinstance(graph, fx.Graph) or not (name := _ASSIGNED.match(line)):
            return None
        self.on_trace(graph)
        self.descent.assign_parents(graph)
        names = self._names[graph]
        node = names.get(name[1])
        if node is None or internals.is_erased(node):
            names |= {live.name: live for live in graph.nodes}
            node = names.get(name[1])
        return self.descent.of(node) if node and self.descent.of(node).parents else None


# The hooks at which a walk up the stack ends: what lies outside them makes other nodes.
_BOUNDARIES = {id(Observer._run_node.__code__), id(Observer._run_backward.__code__)}


def current() -> Observer:
    """Return the active observer. Outside `observing`, that is one that has seen nothing."""
    return _observer.get() or Observer()


@contextmanager
def observing() -> Iterator[Observer]:
    """Observe all graphs that this thread builds in this context."""
    with closing(Observer()) as observer, hooked(*observer.hooks()), observer.as_current():
        yield observer


def _running_line(frame: FrameType) -> tuple[object, str]:
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)
    return frame.f_locals.get("self"), line


def _making_frames() -> tuple[FrameType | None, FrameType | None]:
    """Return the frame that makes a node, and any generated code inside the innermost hook."""
    maker = tracer = None
    frame: FrameType | None = hooks_caller()
    while frame is not None and id(code := frame.f_code) not in _BOUNDARIES:
        kind = kind_of(code.co_filename, code.co_qualname)
        if kind == "generated":
            return maker or tracer, frame
        if maker is None and kind == "tracer":
            tracer = frame
        elif maker is None and kind != "machinery":
            # A model that is being traced makes no nodes: its tracer does.
            maker = tracer if kind != "compiler" and tracer else frame
        frame = frame.f_back
    return maker or tracer, None


def _target(node: fx.Node) -> object:
    """Return the node's target, with a module's path flattened as a splitter does it."""
    return node.op, node.target.replace(".", "_") if node.op == "call_module" else node.target
