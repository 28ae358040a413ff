"""Compiled autograd: its graph of a backward, and what Dynamo and AOTAutograd make of that."""

from collections import defaultdict
from typing import Any

import torch
from torch import fx

from conformance.capture.backend_graphs import BackendGraphs
from conformance.capture.program import Program
from conformance.capture.stages import START, Capture, StageRun
from conformance.data.pipelines import Pipeline
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at
from conformance.torch_internals.names import internals

_STAGES = ("autograd_graph", "recaptured", "retraced")


class _CompiledAutograd:
    """Compiles the forward, then freezes each graph that its compiled backward goes through."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._forward = BackendGraphs(capture, internals.aot_backend(fw_compiler=_run_uncompiled))
        self._graphs: dict[str, list[Program]] = defaultdict(list)

    def run(self) -> None:
        capture, forward = self._capture, self._forward
        with forward.watching():
            captured = capture.record(
                "captured", START, required_at(StageKind.DYNAMO), forward.compilation.run
            )
        compiled = capture.record_later("compiled", captured, self._run_compiled)
        parent = forward.record(captured)
        for name in filter(self._graphs.get, _STAGES):
            parent = capture.record(
                name, parent, required_at(StageKind.COMPILED_AUTOGRAD), self._add
            )
        capture.stages += forward.with_repeats(compiled)

    def _add(self, stage: StageRun) -> None:
        for program in self._graphs[stage.name]:
            stage.add(program)

    def _freeze(self, stage: str, module: fx.GraphModule) -> fx.GraphModule:
        self._graphs[stage].append(Program(module, "backward"))
        return module

    def _run_compiled(self, stage: StageRun) -> None:
        self._forward.compilation.run(stage, self._backward)

    def _backward(self, roots: list[torch.Tensor], tangents: list[torch.Tensor]) -> None:
        with internals.compiled_autograd(self._compile):
            torch.autograd.backward(roots, tangents)

    def _compile(self, module: fx.GraphModule) -> Any:
        return torch.compile(self._freeze("autograd_graph", module), backend=self._backend)

    def _backend(self, module: fx.GraphModule, inputs: list[Any]) -> Any:
        retrace = internals.aot_backend(
            fw_compiler=lambda m, _: _run_uncompiled(self._freeze("retraced", m), _)
        )
        return retrace(self._freeze("recaptured", module), inputs)


def _run_uncompiled(module: fx.GraphModule, _inputs: object) -> Any:
    return internals.make_boxed_func(module.forward)


PIPELINE = Pipeline(
    lambda capture: _CompiledAutograd(capture).run(),
    stages=("captured", "to_aot", "from_aot", *_STAGES, "compiled"),
    pass_stages=("captured",),
)
