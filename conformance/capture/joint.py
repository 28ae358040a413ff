"""The joint graph and its partition, both run inside AOTAutograd's own runtime.

That runtime unwraps subclasses, merges aliased inputs and makes the tangents. So the graphs get
their real inputs, and the descriptors that claim what those inputs are can be checked.
"""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import fx
from torch.fx.traceback import preserve_node_meta

from conformance.capture.handed_graphs import half_compilers
from conformance.capture.program import Program
from conformance.capture.recorder import DryRun
from conformance.capture.stages import Capture, StageRun, Versions
from conformance.data.trace import Role
from conformance.eager.instance import Instance, execute
from conformance.torch_internals.compilers import Boxed
from conformance.torch_internals.names import internals


def _copy_of(module: fx.GraphModule) -> fx.GraphModule:
    """Copy a module but share its constants, which the active fake mode could not copy."""
    held = (value for m in module.modules() for value in (*vars(m).values(), *m.buffers(False)))
    return copy.deepcopy(module, {id(t): t for t in held if isinstance(t, torch.Tensor)})


class Joint:
    """Exports a module's joint graph, and runs the stages `joint` and `partitioned`."""

    def __init__(
        self,
        capture: Capture,
        make_module: Callable[[], torch.nn.Module],
        traced: Instance | None = None,
    ) -> None:
        # Dynamo's context knows these very inputs. It would give any others dynamic sizes.
        self._traced = traced
        self._capture = capture
        self._make_module = make_module
        self._module: torch.nn.Module
        self._versions: Versions
        self._compiled: Callable[..., Any]
        self._error: Exception | None = None  # from partitioning
        self._runnable = True
        self._unedited: fx.GraphModule | None = None
        self._forward_outputs: int | None = None
        self._halves: dict[str, Program] = {}
        self._run_half: Callable[[str, list[Any]], Any]
        self._tangents: dict[int, dict[str, Any]] = {}  # by variant, then by placeholder
        self._variant = 0
        self._gradients: Any = None
        self.needs_gradients = True

    def run_joint(self, stage: StageRun) -> None:
        if not stage.is_pass:
            self._export_and_compile()
        program = self._versions.at(stage.name)
        assert program is not None
        stage.add(program)
        if not self._runnable:
            return  # `partitioned` reports why; lineage ties these nodes without values
        if self.needs_gradients and not self._tangents:
            self._collect_tangents()
        self._run_half = lambda role, args: self._run_whole(stage, program, role, args)
        stage.execute(self._call, backward=True, holder=self._module)

    def run_partitioned(self, stage: StageRun) -> None:
        if self._error:
            raise self._error
        for program in self._halves.values():
            stage.add(program)
        self._run_half = lambda role, args: stage.run(self._halves[role], args)
        stage.execute(self._call, backward=True, holder=self._module)

    def _export_and_compile(self) -> None:
        self._module = self._make_module()
        fresh = self._capture.state_and_inputs().held_by(self._module)  # resets the module's state
        instance = self._traced or fresh
        # Dynamo's own context knows the sizes that depend on data.
        context = getattr(self._module, "meta", {}).get("tracing_context")
        with preserve_node_meta(), internals.tracing(context), ExitStack() as stack:
            self._exported = internals.export_joint(
                stack,
                self._module,
                instance.args,
                instance.kwargs,
                keep_inference_input_mutations=True,
            )
            graph = self._exported.graph_module
            self.needs_gradients = internals.aot_state(self._exported).needs_autograd
            partitions = self.needs_gradients and self._capture.wants("partitioned")
            if self._capture.case.passes and partitions:
                self._unedited = _copy_of(graph)
            elif self._capture.case.passes:
                graph = _copy_of(graph)  # no stage follows, so spare the runtime the edits
            role: Role = "joint" if self.needs_gradients else "forward"
            self._versions = self._capture.versions("joint", graph, lambda g: Program(g, role))
            try:
                self._compiled = internals.compile_joint(
                    self._exported,
                    partition_fn=self._partition,
                    **half_compilers(self._take_half),
                )
            except Exception as error:
                if not partitions:
                    raise
                self._error, self._runnable = self._error or error, False

    def _partition(self, graph: fx.GraphModule, inputs: Any, **options: Any) -> Any:
        self._forward_outputs = options["num_fwd_outputs"]
        try:
            return internals.min_cut_partition(graph, inputs, **options)
        except Exception as error:
            if self._unedited is None:
                raise
            # A pass broke it. The joint stages only need some partition to run inside.
            self._error = error
            return internals.min_cut_partition(self._unedited, inputs, **options)

    def _take_half(self, half: Program) -> Boxed:
        self._halves[half.role] = half
        return lambda args: self._run_half(half.role, args)

    def _call(self, instance: Instance) -> Any:
        self._variant = instance.variant
        parameters = dict(self._module.named_parameters(remove_duplicate=False))
        buffers = dict(self._module.named_buffers(remove_duplicate=False))
        return self._compiled(
            *(parameters[name] for name in self._exported.params_spec),
            *(buffers[name] for name in self._exported.buffers_spec),
            *instance.args,
            **instance.kwargs,
        )

    def _collect_tangents(self) -> None:
        """Get the tangents from a dry run: the joint graph needs them before it starts."""

        def run_half(role: str, args: list[Any]) -> Any:
            half = self._halves[role]
            if role == "backward":
                named = zip(half.input_names, args, strict=True)
                self._tangents[self._variant] = {n: a for n, a in named if n.startswith("tangents")}
            return DryRun().run(half, args)

        self._run_half = run_half
        for instance in self._capture.held_instances(self._module):
            execute(instance, self._call, torch.autograd.backward)

    def _run_whole(self, stage: StageRun, program: Program, role: str, args: list[Any]) -> Any:
        """Run the joint graph in place of the forward half, and keep its gradients for later."""
        if not self.needs_gradients:
            return stage.run(program, args)
        if role == "backward":
            gradients, self._gradients = self._gradients, None
            return gradients
        known = self._tangents.get(self._variant, {})
        # Not all at the top: the token of a side effect in the backward stands where it is used.
        inputs = [
            instruction for instruction in program.instructions if instruction.kind == "placeholder"
        ]
        tangents = [
            known[extra.node.name] if extra.node.name in known else _zeros(extra.node, stage)
            for extra in inputs[len(args) :]
        ]
        outputs = stage.run(program, [*args, *tangents])
        count = self._forward_outputs
        self._gradients = list(outputs[count:])
        saved = self._halves["forward"].instructions[-1].args[0][count:]
        return [*outputs[:count], *map(_stand_in, saved)]


def _zeros(node: fx.Node, stage: StageRun) -> torch.Tensor:
    value = node.meta["val"]
    return torch.zeros(value.shape, dtype=value.dtype, device=stage.capture.device)


def _stand_in(saved: fx.Node) -> Any:
    """Make a dummy for the runtime to save. Our backward half never reads it."""
    value = saved.meta.get("val")
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool | int):
        return 0
    return torch.empty(0) if isinstance(value, torch.Tensor) else getattr(value, "real_obj", value)
