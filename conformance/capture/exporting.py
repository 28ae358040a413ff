"""The stages that strict and non-strict export share."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.traceback import preserve_node_meta

from conformance.capture.joint import Joint
from conformance.capture.lineage.editors import Editors
from conformance.capture.lineage.observer import current
from conformance.capture.metadata import source_key_of
from conformance.capture.program import Program
from conformance.capture.stages import START, Capture, StageRun
from conformance.capture.wrapping import (
    as_module,
    leaves_of,
    lifted_input,
    module_dynamic_shapes,
)
from conformance.data.pipelines import Pipeline
from conformance.data.trace import SourceKey
from conformance.eager.instance import Instance
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at, without
from conformance.torch_internals.names import internals
from conformance.torch_internals.shortcuts import decomposing_sooner


def export_pipeline(*, strict: bool) -> Pipeline:
    return Pipeline(
        lambda capture: Export(capture, strict).run(),
        stages=("captured", "decomposed", "reloaded"),
        optional_stages=("reexported", "unflattened", "joint"),
        pass_stages=("captured", "decomposed", "joint"),
        while_tracing=("is_compiling", "is_exporting"),
    )


class Export:
    """Exports the model, and records each stage that derives from the exported program."""

    def __init__(self, capture: Capture, strict: bool) -> None:
        self.capture = capture
        self.strict = strict
        self.source_key: SourceKey = "source_fn_stack" if strict else "torch_fn"
        self.programs: dict[str, ExportedProgram] = {}

    @classmethod
    def of_program(cls, capture: Capture, program: ExportedProgram) -> "Export":
        """Start from a program that was exported elsewhere."""
        export = cls(capture, source_key_of([program.graph_module]) == "source_fn_stack")
        export.programs["captured"] = program
        return export

    def record_captured(self) -> str | None:
        given = self.programs.get("captured")
        return self._record(
            "captured",
            START,
            required_at(StageKind.EXPORTED),
            lambda: given or self._export_model(),
        )

    def run(self) -> None:
        captured = self.record_captured()
        self._record("decomposed", captured, required_at(StageKind.DECOMPOSED), self._decompose)
        self._record("reloaded", captured, required_at(StageKind.EXPORTED), self._reload)
        self._record("reexported", captured, required_at(StageKind.EXPORTED), self._reexport)
        self.capture.record(
            "unflattened", captured, required_at(StageKind.EXPORTED), self._run_unflattened
        )
        # AOTAutograd pairs `source_fn_stack` with backward nodes, but not `torch_fn`.
        supplies = (
            required_at(StageKind.JOINT)
            if self.strict
            else without(required_at(StageKind.JOINT), "source_fn")
        )
        joint = Joint(self.capture, lambda: self.programs["captured"].module())
        self.capture.record("joint", captured, supplies, joint.run_joint)

    def _record(
        self,
        name: str,
        parent: str | None,
        supplies: tuple[str, ...],
        make: Callable[[], ExportedProgram],
    ) -> str | None:
        def run(stage: StageRun) -> None:
            own = "export_strict" if self.strict else "export_nonstrict"
            stage.is_truth = name in self.programs and not stage.is_pass
            if not (stage.is_pass or stage.is_truth or self.capture.pipeline == own):
                stage.repeats = (f"{own}:{name}",)
            if not stage.is_pass:
                self.programs[name] = make()
            self.programs[name] = stage.apply_pass_to(self.programs[name])
            self._run_exported(stage, self.programs[name])

        return self.capture.record(name, parent, supplies, run)

    def _export_model(self) -> ExportedProgram:
        instance = self.capture.instance()
        shapes = module_dynamic_shapes(instance, self.capture.case.dynamic_shapes)
        return self._export(as_module(instance.model), instance, shapes)

    def _export(self, module: torch.nn.Module, instance: Instance, shapes: Any) -> ExportedProgram:
        # Without it, non-strict export drops every annotation.
        with preserve_node_meta():
            return torch.export.export(
                module,
                instance.args,
                instance.kwargs,
                dynamic_shapes=shapes,
                strict=self.strict,
                **self.capture.case.export_options,
            )

    def _decompose(self) -> ExportedProgram:
        with decomposing_sooner():
            return self.programs["captured"].run_decompositions()

    def _reload(self) -> ExportedProgram:
        exported = self.programs["captured"]
        saved = io.BytesIO()
        with _registered_namedtuples(exported):
            torch.export.save(exported, saved)
            saved.seek(0)
            return torch.export.load(saved)

    def _reexport(self) -> ExportedProgram:
        module = self.programs["captured"].module()
        return self._export(module, self.capture.instance(), self.capture.case.dynamic_shapes)

    def _run_exported(self, stage: StageRun, exported: ExportedProgram) -> None:
        """Run the graph itself for its nodes' values, and `module()` for the caller's results."""
        program = Program(exported.graph_module, source_key=self.source_key, exported=exported)
        stage.add(program)
        stage.record_values(lambda instance: stage.run(program, _graph_inputs(exported, instance)))
        module = exported.module()
        stage.execute(partial(_call, module), backward=False, holder=module)

    def _run_unflattened(self, stage: StageRun) -> None:
        with Editors(current().descent).watching():
            root = torch.export.unflatten(self.programs["captured"])
        program = Program(root, source_key=self.source_key)
        stage.add(program)
        stage.execute(partial(_call, root), backward=False, holder=root)
        stage.record_values(lambda instance: stage.run(program, leaves_of(instance)), holder=root)


def _call(module: torch.nn.Module, instance: Instance) -> Any:
    return module(*instance.args, **instance.kwargs)


def _graph_inputs(exported: ExportedProgram, instance: Instance) -> list[Any]:
    """Return the graph's flat inputs: the instance's own where it has them, and else copies."""
    state = {name.partition(" ")[2]: tensor for name, tensor in instance.state().items()}
    user_inputs = iter(leaves_of(instance))

    def value(spec: Any) -> Any:
        if spec.kind == InputKind.USER_INPUT:
            return next(user_inputs)
        if spec.target in state:
            return state[spec.target]
        return internals.tree_map_only(torch.Tensor, torch.clone, lifted_input(exported, spec))

    return [value(spec) for spec in exported.graph_signature.input_specs]


@contextmanager
def _registered_namedtuples(exported: ExportedProgram) -> Iterator[None]:
    """Give the program's namedtuple types the names without which saving refuses them."""
    kinds = {kind for spec in exported.call_spec for kind in _namedtuples_in(spec)}
    with ExitStack() as stack:
        for kind in kinds - internals.SUPPORTED_SERIALIZED_TYPES.keys():
            name = f"{kind.__module__}.{kind.__qualname__}"
            internals.register_namedtuple(kind, serialized_type_name=name)
            # The registry is global, and the case's later cells must find it as it was.
            stack.callback(internals.deregister_pytree_node, kind)
        yield


def _namedtuples_in(spec: Any) -> Iterator[type]:
    if internals.is_namedtuple_class(spec.context):
        yield spec.context
    for child in spec.children():
        yield from _namedtuples_in(child)
