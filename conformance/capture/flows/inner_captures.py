"""Captures of the model inside a step. They are tied to eager before the step can change them.

So a step may export, quantize and split before its first `yield`, and lineage still leads back.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import fx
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
from conformance.capture.tracers import Traced, Tracers
from conformance.data.annotations import split_annotation
from conformance.data.messages import Remark, notify
from conformance.data.trace import Stage
from conformance.eager.instance import Instance, numbered_tensors, preserving_rng_state
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at, without
from conformance.torch_internals.fingerprints import fingerprint
from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.names import Internals, internals

_DYNAMO = ("dynamo:captured",)
_UNPRESERVED = (
    "annotations are not checked, because export records them only under preserve_node_meta()"
)


class InnerCaptures(Tracers):
    """Records each capture of the model that a step makes."""

    def __init__(self, capture: Capture, given: Instance, runner: ArtifactRunner) -> None:
        super().__init__(Editors(current().descent))
        self._capture = capture
        self._given = given
        self._runner = runner
        self.translations = Translations()
        self._saves = Saves(current().descent)
        self._step = ExitStack()
        self._was_annotated = False  # an annotation was open while the last graph was traced
        self._runs: dict[StageRun, tuple[str, ...]] = {}  # with the fields that each supplies
        self._repeats: set[str] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Go around one step of the flow."""
        own = (Internals.run_decompositions, self._decompose), (Internals.trace_node, self._trace)
        with (
            self.translations.watching(),
            self._step,
            hooked(*self.hooks(), *self._saves.hooks(), *own),
            self.editors.installed(),
            self.handing_to(user=True),
        ):
            yield

    def take(self, programs: Iterable[Program]) -> tuple[tuple[Stage, ...], tuple[str, ...]]:
        """Return the step's captures that these programs descend from, and forget all of them.

        Also returns the names of the built-in stages whose code has run so far.
        """
        parents = {
            parent.id for program in programs for node in program.nodes for parent in node.parents
        }
        stages = (run.frozen(None, supplies) for run, supplies in self._runs.items())
        taken = tuple(stage for stage in stages if any(n.id in parents for _, n in stage.nodes()))
        self._runs = {}
        return taken, tuple(sorted(self._repeats))

    def _decompose(self, decompose: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._repeats.add("export_nonstrict:decomposed")
        self._step.enter_context(self.translations.watching())  # ONNX export begins with this
        with self.handing_to(user=False):
            return decompose(*args, **kwargs)

    def _trace(self, create_node: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._was_annotated |= bool(split_annotation(get_current_meta().get("custom"))[0])
        return create_node(*args, **kwargs)

    def on_traced(self, traced: Traced) -> None:
        was_annotated, self._was_annotated = self._was_annotated, False
        if traced.how == "dynamo":
            run = next((run for run in self._runs if run.repeats == _DYNAMO), None)
            with preserving_rng_state():
                run = run or self._new_run(_DYNAMO, required_at(StageKind.EXPORTED))
                self._record_frame(run, traced.result, traced.inputs)
        elif traced.how == "make_fx":
            # The traced function may take the weights as arguments.
            feeds = self._runner.conventions.feeds_for(internals.tree_leaves(traced.inputs))
            self._runner.conventions.remember_inputs(traced.result.graph, feeds)
        elif traced.how == "symbolic":
            if self._is_the_model(traced.model):
                stack_traces = ("stack_trace",) if traced.records_stack_traces else ()
                self._record("symbolic", ("module_stack", *stack_traces), traced.result)
        elif not modules_with_graphs(traced.model) and self._are_the_cases_inputs(traced.inputs):
            supplies = required_at(StageKind.EXPORTED)
            if was_annotated and not (traced.how == "export_strict" or has_preserved_node_meta()):
                supplies = without(supplies, "annotations")
                notify(Remark(_UNPRESERVED))
            self._record(traced.how, supplies, traced.result)

    def _is_the_model(self, traced: Any) -> bool:
        model = self._given.model
        is_copy = isinstance(traced, torch.nn.Module) and type(traced) is type(model)
        return traced is model or is_copy

    def _record_frame(self, run: StageRun, module: fx.GraphModule, inputs: list[Any]) -> None:
        self._label(module, required_at(StageKind.EXPORTED))
        nested = inside_submodule(self._given.model)
        program = Program(module, nested_frame=nested, callers=callers())
        values = [int(value) if isinstance(value, torch.SymInt) else value for value in inputs]
        self._runner.conventions.remember(program, self._runner.conventions.feeds_for(values))
        with suppress(Exception):
            run.run(program, internals.tree_map_only(torch.Tensor, torch.clone, values))

    def _record(self, pipeline: str, supplies: tuple[str, ...], thing: Any) -> None:
        for module in modules_in(thing):
            self._label(module, supplies)
        run = self._new_run((f"{pipeline}:captured",), supplies)
        with suppress(Exception):  # what the step yields runs next, and reports any real error
            self._runner.note_capture(run, frozen([Piece(thing)], self.translations))

    def _new_run(self, repeats: tuple[str, ...], supplies: tuple[str, ...]) -> StageRun:
        run = StageRun(self._capture, "captured")
        run.repeats, self._runs[run] = repeats, supplies
        return run

    def _label(self, module: fx.GraphModule, supplies: tuple[str, ...]) -> None:
        if self._capture.case.label_modules and "annotations" in supplies:
            label_modules(module)

    def _are_the_cases_inputs(self, arguments: Any) -> bool:
        """Whether these are the model's inputs. Libraries export patterns too, on their own."""
        ours = [fingerprint(tensor) for tensor in self._given.inputs().values()]
        return [*map(fingerprint, numbered_tensors("input", arguments).values())] == ours
