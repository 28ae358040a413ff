"""Compiled autograd: its graph of a backward, and what Dynamo and AOTAutograd make of that."""

from collections import defaultdict
from typing import Any

import torch
from torch import fx
from torch._dynamo import compiled_autograd
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from conformance.capture.pipelines import _fields as fields
from conformance.capture.pipelines._handing_on import HandingOn
from conformance.capture.program import Program
from conformance.capture.stages import START, Capture, StageRun
from conformance.spec.pipelines import Pipeline

_STAGES = ("autograd_graph", "recaptured", "retraced")
# It traces with dummies, and deletes their values. No tracer after it copies the `fwd_` fields.
_SUPPLIES = ("annotations", "stack_trace")


class _CompiledAutograd:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._forward = HandingOn(capture, aot_autograd(fw_compiler=_as_it_is))
        self._graphs: dict[str, list[Program]] = defaultdict(list)

    def run(self) -> None:
        capture, forward = self._capture, self._forward
        with forward.watching():
            captured = capture.record("captured", START, fields.DYNAMO, forward.compilation.run)
        compiled = capture.record_later("compiled", captured, self._run_compiled)
        parent = forward.record(captured)
        for name in filter(self._graphs.get, _STAGES):
            parent = capture.record(name, parent, _SUPPLIES, self._add)
        capture.stages += forward.with_repeats(compiled)

    def _add(self, stage: StageRun) -> None:
        for program in self._graphs[stage.name]:
            stage.add(program)

    def _keep(self, stage: str, module: fx.GraphModule) -> fx.GraphModule:
        self._graphs[stage].append(Program(module, "backward"))
        return module

    def _run_compiled(self, stage: StageRun) -> None:
        self._forward.compilation.run(stage, self._backward)

    def _backward(self, roots: list[torch.Tensor], tangents: list[torch.Tensor]) -> None:
        with compiled_autograd._enable(self._compile):
            torch.autograd.backward(roots, tangents)

    def _compile(self, module: fx.GraphModule) -> Any:
        return torch.compile(self._keep("autograd_graph", module), backend=self._backend)

    def _backend(self, module: fx.GraphModule, inputs: list[Any]) -> Any:
        retrace = aot_autograd(fw_compiler=lambda m, _: _as_it_is(self._keep("retraced", m), _))
        return retrace(self._keep("recaptured", module), inputs)


def _as_it_is(module: fx.GraphModule, _inputs: object) -> Any:
    return make_boxed_func(module.forward)


PIPELINE = Pipeline(
    lambda capture: _CompiledAutograd(capture).run(),
    stages=("captured", "to_aot", "from_aot", *_STAGES, "compiled"),
    pass_stages=("captured",),
)
