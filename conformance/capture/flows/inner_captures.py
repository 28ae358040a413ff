"""Captures of the model inside a step. They are tied to eager before the step can change them.

So a step may export, quantize and split before its first `yield`, and lineage still leads back.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import PythonKeyTracer
from torch.fx.traceback import get_current_meta, has_preserved_node_meta

from conformance.capture.compiling import callers, inside_submodule
from conformance.capture.flows.artifacts import Piece, frozen, modules_in
from conformance.capture.flows.onnx import Translations
from conformance.capture.flows.runner import ArtifactRunner
from conformance.capture.lineage.editors import Editors
from conformance.capture.lineage.observer import current
from conformance.capture.lineage.saving import Saves
from conformance.capture.nested_graphs import modules_with_graphs
from conformance.capture.passes import label_modules
from conformance.capture.program import Program
from conformance.capture.stages import Capture, StageRun
from conformance.data.annotations import split_annotation
from conformance.data.messages import Remark, notify
from conformance.data.trace import Stage
from conformance.eager.instance import Instance, numbered_tensors, preserving_rng_state
from conformance.judge.field import StageKind
from conformance.judge.fields import due_at, without
from conformance.torch_internals.fingerprints import fingerprint
from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.names import Internals, internals

_DYNAMO = ("dynamo:captured",)
_UNPRESERVED = (
    "annotations are not checked after an export outside preserve_node_meta(), which records none"
)


class InnerCaptures:
    """Hooks export, the tracers of FX and Dynamo, and records each capture that a step makes."""

    def __init__(
        self, capture: Capture, given: Instance, runner: ArtifactRunner, editors: Editors
    ) -> None:
        self._capture = capture
        self._given = given
        self._runner = runner
        self._editors = editors
        self.translations = Translations()
        self._saves = Saves(current().descent)
        self._step = ExitStack()
        self._capturing = False
        self._runs: dict[StageRun, tuple[str, ...]] = {}  # with the fields that each supplies
        self._repeats: set[str] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            self.translations.watching(),
            self._step,
            hooked(
                (Internals.export, self._export),
                (Internals.trace, self._trace),
                (Internals.make_fx, self._make_fx),
                (Internals.call_user_compiler, self._compile),
                (Internals.run_decompositions, self._decompose),
                *self._saves.hooks(),
            ),
        ):
            yield

    def take(self, programs: Iterable[Program]) -> tuple[tuple[Stage, ...], tuple[str, ...]]:
        """Return the step's captures that these programs descend from, and forget all of them.

        Also returns the names of the built-in stages whose code has run so far.
        """
        parents = {parent.id for each in programs for node in each.nodes for parent in node.parents}
        stages = (run.frozen(None, supplies) for run, supplies in self._runs.items())
        taken = tuple(each for each in stages if any(n.id in parents for _, n in each.nodes()))
        self._runs = {}
        return taken, tuple(sorted(self._repeats))

    def _decompose(self, decompose: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._repeats.add("export_nonstrict:decomposed")
        self._step.enter_context(self.translations.watching())  # ONNX export begins with this
        with self._editors.paused():
            return decompose(*args, **kwargs)

    def _export(self, export: Any, /, *given: Any, **how: Any) -> Any:
        module, *arguments = given[:3]
        if self._capturing:
            return export(*given, **how)
        if modules_with_graphs(module) or not self._are_the_cases_inputs(arguments):
            with mock.patch.object(self, "_capturing", True):
                return export(*given, **how)
        strict, annotated = how.get("strict", True), set[str]()

        def create_node(create: Any, /, *args: Any, **kwargs: Any) -> Any:
            annotated.update(split_annotation(get_current_meta().get("custom"))[0])
            return create(*args, **kwargs)

        with self._inside_capture():
            with hooked((Internals.trace_node, create_node)):
                exported = export(*given, **how)
            supplies: tuple[str, ...] = due_at(StageKind.EXPORTED)
            if annotated and not (strict or has_preserved_node_meta()):
                supplies = without(supplies, "annotations")
                notify(Remark(_UNPRESERVED))
            self._record("export_strict" if strict else "export_nonstrict", supplies, exported)
        return exported

    def _trace(self, trace: Any, /, tracer: fx.Tracer, root: Any, *args: Any, **kwargs: Any) -> Any:
        model = self._given.model
        is_copy = isinstance(root, torch.nn.Module) and type(root) is type(model)
        if self._capturing or isinstance(tracer, PythonKeyTracer) or not (root is model or is_copy):
            return trace(tracer, root, *args, **kwargs)
        with self._inside_capture():
            graph = trace(tracer, root, *args, **kwargs)
            supplies: tuple[str, ...] = ("module_stack",)
            if tracer.record_stack_traces:
                supplies += ("stack_trace",)
            self._record("symbolic", supplies, fx.GraphModule(tracer.root, graph))
            graph.owning_module = None  # as the tracer left it
        return graph

    def _make_fx(self, trace: Any, /, tracer: Any, function: Any, *args: Any) -> Any:
        """Note what a traced function was called with: it may take the weights as arguments."""
        if self._capturing or internals.detect_fake_mode():
            return trace(tracer, function, *args)
        with self._inside_capture():
            module = trace(tracer, function, *args)
        feeds = self._runner.conventions.feeds_for(internals.tree_leaves(args))
        self._runner.conventions.remember_inputs(module.graph, feeds)
        return module

    def _compile(self, compile_: Any, /, output: Any, module: Any, inputs: Any) -> Any:
        if not self._capturing:
            with self._inside_capture(), preserving_rng_state():
                run = next((each for each in self._runs if each.repeats == _DYNAMO), None)
                self._record_frame(
                    run or self._new_run(_DYNAMO, due_at(StageKind.EXPORTED)), module, inputs
                )
        return compile_(output, module, inputs)

    def _record_frame(self, run: StageRun, module: fx.GraphModule, inputs: list[Any]) -> None:
        self._label(module, due_at(StageKind.EXPORTED))
        nested = inside_submodule(self._given.model)
        program = Program(module, nested_frame=nested, callers=callers())
        values = [int(each) if isinstance(each, torch.SymInt) else each for each in inputs]
        self._runner.conventions.remember(program, self._runner.conventions.feeds_for(values))
        with suppress(Exception):
            run.run(program, internals.tree_map_only(torch.Tensor, torch.clone, values))

    def _record(self, pipeline: str, supplies: tuple[str, ...], thing: Any) -> None:
        for module in modules_in(thing):
            self._label(module, supplies)
        run = self._new_run((f"{pipeline}:captured",), supplies)
        with suppress(Exception):  # what the step yields runs next, and reports any real error
            self._runner.run(run, frozen([Piece(thing)], self.translations), compare=False)

    def _new_run(self, repeats: tuple[str, ...], supplies: tuple[str, ...]) -> StageRun:
        run = StageRun(self._capture, "captured")
        run.repeats, self._runs[run] = repeats, supplies
        return run

    def _label(self, module: fx.GraphModule, supplies: tuple[str, ...]) -> None:
        if self._capture.case.label_modules and "annotations" in supplies:
            label_modules(module)

    @contextmanager
    def _inside_capture(self) -> Iterator[None]:
        """Ignore nested captures and edits of `meta` in this context."""
        with mock.patch.object(self, "_capturing", True), self._editors.paused():
            yield

    def _are_the_cases_inputs(self, arguments: Any) -> bool:
        """Whether these are the model's inputs. Libraries export patterns too, on their own."""
        ours = [fingerprint(each) for each in self._given.inputs().values()]
        return [*map(fingerprint, numbered_tensors("input", arguments).values())] == ours
