"""The stages that strict and non-strict export share."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.traceback import preserve_node_meta
from torch.utils import _pytree as pytree

from conformance.capture.features import require
from conformance.capture.instance import Instance
from conformance.capture.metadata import SourceKey
from conformance.capture.pipelines import _fields as fields
from conformance.capture.pipelines._joint import Joint
from conformance.capture.pipelines._wrapping import as_module, module_dynamic_shapes
from conformance.capture.program import Program
from conformance.capture.stages import START, Capture, StageRun
from conformance.spec.pipelines import Pipeline


def export_pipeline(*, strict: bool) -> Pipeline:
    return Pipeline(
        lambda capture: _Export(capture, strict).run(),
        stages=("captured", "decomposed", "reloaded"),
        optional_stages=("reexported", "unflattened", "joint"),
        pass_stages=("captured", "decomposed", "joint"),
        while_tracing=("is_compiling", "is_exporting"),
    )


class _Export:
    def __init__(self, capture: Capture, strict: bool) -> None:
        self.capture = capture
        self.strict = strict
        self.source_key: SourceKey = "source_fn_stack" if strict else "torch_fn"
        self.programs: dict[str, ExportedProgram] = {}

    def run(self) -> None:
        if self.capture.wants("joint"):
            require(["joint_capture"], self.capture.device)
        captured = self._record("captured", START, fields.ORIGIN, self._export_model)
        self._record("decomposed", captured, fields.RETRACED, self._decompose)
        self._record("reloaded", captured, fields.ORIGIN, self._reload)
        self._record("reexported", captured, fields.ORIGIN, self._reexport)
        self.capture.record("unflattened", captured, fields.ORIGIN, self._run_unflattened)
        # AOTAutograd pairs `source_fn_stack` with backward nodes, but not `torch_fn`.
        supplies = fields.JOINT if self.strict else fields.without(fields.JOINT, "source_fn")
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
        return self.programs["captured"].run_decompositions()

    def _reload(self) -> ExportedProgram:
        exported = self.programs["captured"]
        for spec in exported.call_spec:
            _register_namedtuples(spec)
        saved = io.BytesIO()
        torch.export.save(exported, saved)
        saved.seek(0)
        return torch.export.load(saved)

    def _reexport(self) -> ExportedProgram:
        module = self.programs["captured"].module()
        return self._export(module, self.capture.instance(), self.capture.case.dynamic_shapes)

    def _run_exported(self, stage: StageRun, exported: ExportedProgram) -> None:
        """The graph itself gives the nodes' values, and `module()` the caller's results."""
        program = Program(exported.graph_module, source_key=self.source_key)
        stage.add(program)
        stage.rehearse(lambda instance: stage.run(program, _graph_inputs(exported, instance)))
        module = exported.module()
        stage.execute(partial(_call, module), backward=False, holder=module)

    def _run_unflattened(self, stage: StageRun) -> None:
        root = torch.export.unflatten(self.programs["captured"])
        parts = [each for each in root.modules() if _has_own_graph(each)]
        programs = [Program(each, source_key=self.source_key) for each in parts]
        for program in programs:
            stage.add(program)
        stage.execute(partial(_call, root), backward=False, holder=root)
        for part, program in list(zip(parts, programs, strict=True))[1:]:
            part.forward = partial(_run_part, stage, program)
        stage.rehearse(lambda instance: stage.run(programs[0], _leaves(instance)), holder=root)


def _has_own_graph(module: torch.nn.Module) -> bool:
    """True of the parts of an unflattened module; its GraphModules are subgraphs of those."""
    graph = getattr(module, "graph", None)
    return bool(graph and len(graph.nodes)) and not isinstance(module, torch.fx.GraphModule)


def _run_part(stage: StageRun, program: Program, *args: Any, **kwargs: Any) -> Any:
    return stage.run(program, [*args, *kwargs.values()])


def _call(module: torch.nn.Module, instance: Instance) -> Any:
    return module(*instance.args, **instance.kwargs)


def _leaves(instance: Instance) -> list[Any]:
    return list(pytree.tree_leaves((instance.args, instance.kwargs)))


def _graph_inputs(exported: ExportedProgram, instance: Instance) -> list[Any]:
    state = {name.partition(" ")[2]: tensor for name, tensor in instance.state().items()}
    lifted = {**exported.constants, **exported.state_dict}
    user_inputs = iter(_leaves(instance))

    def value(spec: Any) -> Any:
        if spec.kind == InputKind.USER_INPUT:
            return next(user_inputs)
        if spec.kind == InputKind.TOKEN:
            return torch.tensor([])
        if spec.target in state:
            return state[spec.target]
        return pytree.tree_map_only(torch.Tensor, torch.clone, lifted[spec.target])

    return [value(spec) for spec in exported.graph_signature.input_specs]


def _register_namedtuples(spec: Any) -> None:
    """Saving refuses a namedtuple until its type has a name to be saved under."""
    kind = spec.context
    if pytree.is_namedtuple_class(kind) and kind not in pytree.SUPPORTED_SERIALIZED_TYPES:
        name = f"{kind.__module__}.{kind.__qualname__}"
        pytree._register_namedtuple(kind, serialized_type_name=name)
    for child in spec.children() if hasattr(spec, "children") else spec.children_specs:
        _register_namedtuples(child)
