"""Following a graph wherever it is handed, and freezing each of its descendants when it is used.

Lineage knows which graphs descend from one that was frozen. Such a graph is *used* when it first
runs, is compiled, traced or saved, or is given back to the caller. Each use becomes a stage:

    program = export(model, args)       captured    it has no frozen ancestor, so it starts a cell
    module = program.module()           module      torch gives it to the caller
    my_pass(module)                                 the graph is now edited, and its `forward` armed
    module(x)                           used        the first run since the edit
    module(x)                                       no code of ours runs

A frozen graph that is edited and never used again gets a last look at the end.
"""

import operator
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import torch
from torch import fx
from torch.export import ExportedProgram

from conformance.capture.lineage.beside import BesideGraphs
from conformance.capture.lineage.culprits import culprit_of, users_line
from conformance.capture.lineage.descent import Ancestry
from conformance.capture.lineage.editors import Editors
from conformance.capture.lineage.observer import Observer
from conformance.capture.lineage.saving import Saves
from conformance.capture.metadata import source_key_of
from conformance.capture.nested_graphs import has_graph, list_graphs
from conformance.capture.program import Program
from conformance.capture.recorder import Recorder
from conformance.capture.tracers import Traced, Tracers
from conformance.data.pipelines import BACKEND_PREFIX, EXPORTED_PROGRAM
from conformance.data.trace import Culprit, Role, Stage
from conformance.judge.census import UNJUDGED_KEYS
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at, without
from conformance.torch_internals.first_use import ArmedForward, arm, disarm
from conformance.torch_internals.hooks import Hook, hooked_attribute, never_compile
from conformance.torch_internals.modes import without_modes
from conformance.torch_internals.names import Internals, internals
from conformance.torch_internals.op_names import op_text
from conformance.torch_internals.precompiled import Compiled

FIRST_STAGE = "captured"


class _Frozen:
    """What is kept beside a frozen graph, to tell later whether it has changed."""

    def __init__(self) -> None:
        self.root: Callable[[], fx.Graph | None] = lambda: None  # the graph that it is nested in
        self.outline: list[object] = []
        self.rescue: Callable[[], None] | None = None  # set while it awaits a last look

    def __del__(self) -> None:
        if self.rescue:
            self.rescue()


class _Backend(threading.local):
    """The user's backend or compiler that this thread is in, and the graph that it was given."""

    culprit: Culprit | None = None
    ancestry: Ancestry | None = None


class Follower(Tracers):
    """Hooks the ways in which graphs are made and used, for a subclass that takes each use."""

    def __init__(self, observer: Observer, *, all_threads: bool = False) -> None:
        editors = Editors(observer.descent, self._note_access, all_threads=all_threads)
        super().__init__(editors, all_threads=all_threads)
        self.observer = observer
        self.backend = _Backend()
        self.is_open = False
        self._all_threads = all_threads
        self._edited: weakref.WeakSet[fx.Graph] = weakref.WeakSet()  # by the user, and unused since
        self._frozen = BesideGraphs(_Frozen)
        self._dropped: list[fx.Graph] = []  # changed, and then let go of by the program
        self._saves = Saves(observer.descent)

    @abstractmethod
    def add_use(self, cell: str, use: Stage, program: Program) -> None:
        """Take a frozen graph. `judge.uses` joins such uses into a cell's stages."""

    def start_cell(self, pipeline: str, module: torch.nn.Module) -> str | None:
        """Name a new cell for a graph with no frozen ancestor. None leaves the graph alone."""
        return None

    def note_pending(self, is_pending: bool) -> None:
        """Hear whether a frozen graph now awaits its last look."""

    def hooks(self) -> Iterator[Hook]:
        yield from super().hooks()
        yield from self._saves.hooks()
        yield Internals.make_module, self._make_module
        yield Internals.recompile, self._recompile
        yield Internals.pickle_module, self._pickle
        yield Internals.serialize, self._serialize
        yield Internals.deserialize, self._load
        yield Internals.run_decompositions, self._decompose
        yield Internals.unlift, self._unlift
        yield Internals.unflatten, self._unflatten

    @contextmanager
    def following(self) -> Iterator[None]:
        """Follow graphs in this context, in which `hooks` are installed too."""
        never_compile(ArmedForward.__get__.__code__)
        with ExitStack() as stack:
            stack.callback(self.close)
            stack.enter_context(self.editors.installed())
            armed = ArmedForward, "__get__", self._take_forward, "a GraphModule's forward"
            stack.enter_context(hooked_attribute(*armed, self._all_threads))
            self.observer.on_edit, self.observer.on_trace = self._note_edit, self._note_tracing
            self.is_open = True
            yield

    def close(self) -> None:
        self.is_open = False
        for graph in list(self._edited):
            disarm(graph.owning_module)
        for graph in self._frozen:
            self._frozen[graph].rescue = None
        self._frozen.clear()

    # Freezing.

    def freeze(self, thing: Any, use: Stage, ancestry: Ancestry) -> tuple[Stage, Program]:
        """Freeze a module or an exported program, and return the use with its graphs."""
        module = _module_of(thing)
        exported = thing if isinstance(thing, ExportedProgram) else None
        with self.handing_to(user=False), self.observer.as_current(), without_modes():
            program = Program(module, exported=exported, **vars(ancestry))
            self.remember(module)
        recorder = Recorder()
        recorder.add(program)
        awaits = ancestry.is_half and ancestry.role == "forward" and not ancestry.inference
        return msgspec.structs.replace(
            use, graphs=recorder.graphs(), awaits_backward=awaits
        ), program

    def add(self, thing: Any, use: Stage, ancestry: Ancestry) -> None:
        self.add_use(ancestry.cell, *self.freeze(thing, use, ancestry))

    def start(self, thing: Any, pipeline: str) -> Ancestry | None:
        """Begin a cell with this graph, if one is wanted."""
        module = _module_of(thing)
        if (cell := self.start_cell(pipeline, module)) is None:
            return None
        for graph in list_graphs(module):
            self.observer.descent.forget_parents(graph)
            self._take_claimed_ops(graph)
        tags = {node.meta.get("partitioner_tag") for node in module.graph.nodes}
        role: Role = "joint" if any("backward" in tag for tag in tags if tag) else "forward"
        # No graph came before it, so AOTAutograd's halves have none to name in `from_node`.
        from_aot = without(required_at(StageKind.FROM_AOT), "provenance")
        required = (
            from_aot if any(tags) or pipeline == "aot_joint" else required_at(StageKind.EXPORTED)
        )
        ancestry = Ancestry(cell, source_key_of([module]), role)
        first = Stage(FIRST_STAGE, supplies=required, is_truth=True)
        self.add(thing, first, ancestry)
        return ancestry

    def _take_claimed_ops(self, graph: fx.Graph) -> None:
        """Take `original_aten` for true in a first graph whose tracing we did not see."""
        for node in graph.nodes:
            history, claimed = self.observer.descent.of(node), node.meta.get("original_aten")
            if claimed and not history.decomposed_from:
                history.decomposed_from = frozenset([op_text(claimed)])

    def ancestry_of(self, thing: Any) -> Ancestry | None:
        module = _module_of(thing)
        return self.observer.descent.ancestry(module.graph) if has_graph(module) else None

    def remember(self, module: torch.nn.Module) -> None:
        """Note how a module looks that has just been frozen."""
        for graph in list_graphs(module):
            self.release(graph)
            self._frozen[graph].root = weakref.ref(module.graph)
        self._frozen[module.graph].outline = _outline(module)

    def release(self, graph: fx.Graph) -> None:
        """Stop waiting for a use of this graph, as it is frozen or in the hands of torch."""
        self._edited.discard(graph)
        disarm(graph.owning_module)
        if graph in self._frozen and self._frozen[graph].rescue:
            self._frozen[graph].rescue = None
            self._report_pending()

    def use(self, thing: Any, ancestry: Ancestry | None = None) -> None:
        """Freeze a graph that is being used, if it descends from a frozen one and is new."""
        module = _module_of(thing)
        ancestry = self.ancestry_of(module) or ancestry
        if ancestry and has_graph(module) and self.has_changed(module):
            culprit = self.backend.culprit
            name = "returned" if culprit else "used"
            self.add(thing, Stage(name, culprit=culprit or users_line()), ancestry)
        elif has_graph(module):
            self.release(module.graph)

    def use_if_edited(self, graph: fx.Graph) -> None:
        if graph in self._edited:
            self.use(graph.owning_module)

    def has_changed(self, module: torch.nn.Module) -> bool:
        if module.graph not in self._frozen:
            return True
        before, now = self._frozen[module.graph].outline, _outline(module)
        # A nested graph has no outline of its own: its root is edited whenever it is.
        is_nested = not before and self._frozen[module.graph].root() not in (None, module.graph)
        return not is_nested and (len(before) != len(now) or any(map(operator.is_not, before, now)))

    def take_last_look(self) -> None:
        """Freeze the frozen graphs that have been edited since, and that nothing has used."""
        for graph in [*self._dropped, *filter(self._frozen.__contains__, list(self._edited))]:
            self.use(graph.owning_module)
        self._dropped.clear()
        self._report_pending()

    def disown(self) -> None:
        """Leave the last looks that are owed so far to the process that this is a fork of."""
        self._dropped.clear()
        for graph in filter(self._frozen.__contains__, list(self._edited)):
            self._frozen[graph].rescue = None

    # Edits.

    def _note_access(self, graph: fx.Graph) -> None:
        if graph in self._frozen:
            self._note_edit(graph)

    def _note_edit(self, graph: fx.Graph) -> None:
        """Wait for the next use of a graph that the user's code may be changing."""
        if not self.users_turn.is_on or graph in self._edited:
            return
        root = (self._frozen[graph].root() if graph in self._frozen else None) or graph
        self._edited.add(root)
        arm(root.owning_module)
        if root in self._frozen and not self._frozen[root].rescue:
            self._frozen[root].rescue = partial(self._rescue, root)
            self._report_pending()

    def _rescue(self, graph: fx.Graph) -> None:
        """Keep a changed graph for its last look. The garbage collector calls this at any time."""
        if has_graph(graph.owning_module) and self.has_changed(graph.owning_module):
            self._dropped.append(graph)

    def _report_pending(self) -> None:
        frozen = filter(self._frozen.__contains__, list(self._edited))
        self.note_pending(bool(self._dropped) or any(self._frozen[g].rescue for g in frozen))

    def _make_module(self, initialise: Any, /, module: Any, *args: Any, **kwargs: Any) -> None:
        initialise(module, *args, **kwargs)
        self.observer.note_partition_calls(module.graph.find_nodes(op="call_module"), module)

    def _recompile(self, recompile: Any, /, module: fx.GraphModule) -> Any:
        code = recompile(module)
        self._note_access(module.graph)
        if module.graph in self._edited:
            arm(module)
        return code

    @property
    def awaits_use(self) -> bool:
        """Whether a new descendant of a frozen graph has not been used yet."""
        new = (graph for graph in list(self._edited) if graph not in self._frozen)
        return any(map(self.observer.descent.ancestry, new))

    # Uses.

    def _take_forward(self, get: Any, /, armed: Any, module: Any, owner: Any = None) -> Any:
        # A pass that runs its graph on fake tensors is computing `val`, and is not done yet.
        if module is not None and not (self.users_turn.is_on and internals.detect_fake_mode()):
            self.use(module)
        return get(armed, module, owner)

    def interpret(self, run_node: Any, /, interpreter: fx.Interpreter, n: fx.Node) -> Any:
        """Hook `run_node`. A graph is frozen at the end of a run, which may fill in its `meta`."""
        result = run_node(interpreter, n)
        if n.op == "output" and _is_real(result):
            self.end_real_run(n.graph)
        return result

    def end_real_run(self, graph: fx.Graph) -> None:
        self.use_if_edited(graph)

    def _note_tracing(self, graph: fx.Graph) -> None:
        if not self.users_turn.is_on:
            self.use_if_edited(graph)

    def _pickle(self, reduce: Any, /, module: fx.GraphModule) -> Any:
        self.use_if_edited(module.graph)
        return reduce(module)

    def _serialize(
        self, serialize: Any, /, serializer: Any, exported_program: Any, **options: Any
    ) -> Any:
        if self.users_turn.is_on:
            self.use(exported_program)
        with self.users_turn.set_to(False):
            return serialize(serializer, exported_program, **options)

    @contextmanager
    def handing_to(self, *, user: bool) -> Iterator[None]:
        while self._dropped and self.users_turn.is_on:
            self.use(self._dropped.pop().owning_module)
        with super().handing_to(user=user):
            yield

    # Graphs that torch gives to the caller.

    def enter_dynamo(self, compile_: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Dynamo would trace into an armed `forward`. Lineage sees the graphs that it reads.
        for graph in list(self._edited):
            disarm(graph.owning_module)
        try:
            return super().enter_dynamo(compile_, *args, **kwargs)
        finally:
            for graph in list(self._edited):
                arm(graph.owning_module)

    def on_traced(self, traced: Traced) -> None:
        ancestry = self.ancestry_of(traced.result)
        if traced.how == "dynamo":
            self.start(traced.result, BACKEND_PREFIX + traced.model.name)
        elif ancestry is None or not self._is_retrace(traced):
            self.start(traced.result, traced.how)
        elif isinstance(traced.result, ExportedProgram):
            key = source_key_of([traced.result.graph_module])
            use = _exported_use("reexported", traced.how, StageKind.EXPORTED)
            self.add(traced.result, use, replace(ancestry, source_key=key))
        else:
            self.add(traced.result, Stage("traced", culprit=users_line()), ancestry)

    def _is_retrace(self, traced: Traced) -> bool:
        """Whether a tracer ran a frozen graph and no more, so that the same claims must hold."""
        if traced.how != "make_fx":
            return has_graph(traced.model)
        calls = (node for node in traced.result.graph.nodes if node.op == "call_function")
        histories = map(self.observer.descent.of, calls)
        return all({p.phase for p in history.parents} == {"forward"} for history in histories)

    def call_backend(self, call: Callable[[], Any], module: Any, backend: Compiled) -> Any:
        if not backend.is_inductor:
            return self.call_users_compiler(call, module, culprit_of(backend.function))
        return call()

    def call_users_compiler(self, call: Callable[[], Any], module: Any, culprit: Culprit) -> Any:
        """Let a backend, or a compiler of AOTAutograd's, compile a frozen graph."""
        outer = dict(vars(self.backend))
        self.backend.culprit, self.backend.ancestry = culprit, self.ancestry_of(module)
        try:
            with self.handing_to(user=True):
                compiled = call()
            self.use_if_edited(module.graph)
            self.remember(module)  # torch's own edits are judged in its stages
            returned = getattr(compiled, "__self__", compiled)
            if isinstance(returned, fx.GraphModule) and returned.graph not in self._frozen:
                self.use(returned, self.backend.ancestry)
        finally:
            vars(self.backend).clear()
            vars(self.backend).update(outer)
        return compiled

    def _derive(self, program: ExportedProgram, make: Callable[[], Any], use: Stage) -> Any:
        """Let torch make a graph from an exported program, and freeze both."""
        if not self.users_turn.is_on:
            return make()
        self.use(program)
        ancestry = self.ancestry_of(program)
        # A template is not followed, and neither are the graphs that are made from it.
        if ancestry is None and not self.observer.descent.has_seen(program.graph):
            ancestry = self.start(program, _export_pipeline(program))
        with self.users_turn.set_to(False):
            result = make()
        if ancestry:
            self.add(result, use, ancestry)
        return result

    def _decompose(self, decompose: Any, /, program: Any, *args: Any, **kwargs: Any) -> Any:
        def make() -> Any:
            with self.handing_to(user=False):
                return decompose(program, *args, **kwargs)

        use = _exported_use("decomposed", _export_pipeline(program), StageKind.DECOMPOSED)
        return self._derive(program, make, use)

    def _unlift(self, unlift: Any, /, program: Any, *args: Any, **kwargs: Any) -> Any:
        return self._derive(program, partial(unlift, program, *args, **kwargs), Stage("module"))

    def _unflatten(
        self, build: Any, /, module: Any, program: Any, *args: Any, **kwargs: Any
    ) -> None:
        def make() -> Any:
            build(module, program, *args, **kwargs)
            return module

        self._derive(program, make, _exported_use("unflattened", _export_pipeline(program)))

    def _load(self, deserialize: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_wanted = self.users_turn.is_on
        with self.users_turn.set_to(False):
            program = deserialize(*args, **kwargs)
        if is_wanted and (ancestry := self.ancestry_of(program)):
            self.add(program, _exported_use("reloaded", _export_pipeline(program)), ancestry)
        elif is_wanted:
            self.start(program, EXPORTED_PROGRAM)
        return program


def _is_real(result: Any) -> bool:
    """Whether a graph was run for this result, and not to be traced or given its `val`."""
    tensors = [value for value in internals.tree_leaves(result) if isinstance(value, torch.Tensor)]
    return bool(tensors) and not internals.detect_fake_mode(tensors)


def _module_of(thing: Any) -> Any:
    return thing.graph_module if isinstance(thing, ExportedProgram) else thing


def _export_pipeline(program: ExportedProgram) -> str:
    is_strict = source_key_of([program.graph_module]) == "source_fn_stack"
    return "export_strict" if is_strict else "export_nonstrict"


def _exported_use(name: str, pipeline: str, kind: StageKind | None = None) -> Stage:
    """Make a use that repeats a stage of export. Without a `kind`, it needs its parent's fields."""
    return Stage(name, supplies=required_at(kind) if kind else (), repeats=(f"{pipeline}:{name}",))


def _outline(module: torch.nn.Module) -> list[object]:
    """List objects of which at least one is another after any edit of the module's graphs."""
    outline: list[object] = []
    metas = [{"custom": getattr(module, "meta", {}).get("custom")}]
    for node in (node for graph in list_graphs(module) for node in graph.nodes):
        outline += node, node.target, node.args, node.kwargs
        metas.append(internals.node_meta.__get__(node))  # past the property of `Editors`
    items = (item for meta in metas for item in meta.items() if item[0] not in UNJUDGED_KEYS)
    for key, value in items:
        outline += key, value
        if isinstance(value, dict | list):
            outline += (*value, *(value.values() if isinstance(value, dict) else ()))
    return outline
