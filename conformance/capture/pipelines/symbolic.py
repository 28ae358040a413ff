"""`torch.fx`'s symbolic tracer with stack traces on, then AOTAutograd over its graph."""

import inspect
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.fx.traceback import preserve_node_meta

from conformance.capture.handed_graphs import half_compilers
from conformance.capture.nested_graphs import with_plain_containers
from conformance.capture.program import Program
from conformance.capture.stages import START, Capture, StageRun
from conformance.data.pipelines import Pipeline
from conformance.eager.instance import Instance
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at
from conformance.torch_internals.names import internals


class _Symbolic:
    """Runs the stages `captured` and `aot` on one traced module."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._module: fx.GraphModule

    def run_captured(self, stage: StageRun) -> None:
        if not stage.is_pass:
            tracer = fx.Tracer()
            tracer.record_stack_traces = True
            graph = tracer.trace(self._capture.instance().model)
            self._module = fx.GraphModule(tracer.root, graph)
        stage.apply_pass_to_holder(self._module)
        program = Program(self._module)
        stage.add(program)
        stage.execute(
            lambda instance: with_plain_containers(stage.run(program, self._positional(instance))),
            backward=True,
            holder=self._module,
        )

    def run_aot(self, stage: StageRun) -> None:
        spec = _flatten_output(self._module)
        with preserve_node_meta():
            compiled = internals.aot_module_simplified(
                self._module,
                self._positional(self._capture.state_and_inputs()),
                **half_compilers(lambda half: partial(stage.run, half)),
                keep_inference_input_mutations=True,
            )
        stage.execute(
            lambda instance: spec.unflatten(compiled(*self._positional(instance))),
            backward=True,
            holder=self._module,
        )

    def _positional(self, instance: Instance) -> list[torch.Tensor]:
        bound = inspect.signature(self._module.forward).bind(*instance.args, **instance.kwargs)
        bound.apply_defaults()
        return list(bound.arguments.values())


def _flatten_output(module: fx.GraphModule) -> Any:
    """Make the graph return a flat tuple, as AOTAutograd needs. Return its former structure."""
    output = module.graph.output_node()
    flat, spec = internals.tree_flatten(with_plain_containers(output.args[0]))
    output.args = (tuple(flat),)
    module.recompile()
    return spec


def _run(capture: Capture) -> None:
    symbolic = _Symbolic(capture)
    captured = capture.record(
        "captured", START, required_at(StageKind.SYMBOLIC), symbolic.run_captured
    )
    capture.record("aot", captured, required_at(StageKind.SYMBOLIC_AOT), symbolic.run_aot)


PIPELINE = Pipeline(_run, stages=("captured", "aot"), pass_stages=("captured",), while_tracing=())
