"""Inductor: the graph it is given, the graphs it lowers, and the kernels it builds and runs."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any
from unittest import mock

from msgspec.structs import replace
from torch import fx

from conformance.capture.build_tools import require_compiler
from conformance.capture.compiling import Compilation, raise_later
from conformance.capture.cuda_graphs import ReplayedCompilation
from conformance.capture.kernels import lower_observed
from conformance.capture.program import Program
from conformance.capture.recorder import Recorder
from conformance.capture.stages import START, Capture, StageRun, Versions
from conformance.data.errors import HarnessError
from conformance.data.pipelines import Pipeline
from conformance.data.trace import KernelMap, Role
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at
from conformance.torch_internals.compilers import Boxed, boxed
from conformance.torch_internals.cpp_builds import building_together
from conformance.torch_internals.hooks import logged, own_work, replaced
from conformance.torch_internals.names import Internals, internals
from conformance.torch_internals.precompiled import Compiled

_BUILDS_AT_ONCE = min(os.cpu_count() or 1, 8)  # each compiler takes some hundred MB


class _LoweringOnlyError(Exception):
    """The graph calls a function that works on Inductor's IR, not on tensors."""


class _Inductor:
    """Compiles the model once, and runs it as each stage's graphs and then as kernels."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        compilation = (
            ReplayedCompilation if internals.inductor_config.triton.cudagraphs else Compilation
        )
        self._compilation = compilation(capture, "pre_grad", self._compile)
        self._graph_names: set[str] = set()
        self._lowered = Recorder()  # the graphs whose kernels ran

    def run(self) -> None:
        capture = self._capture
        stage = capture.record(
            "pre_grad", START, required_at(StageKind.DYNAMO), self._compilation.run
        )
        stage = capture.record(
            "post_grad", stage, required_at(StageKind.POST_GRAD), self._run_post_grad
        )
        capture.record("kernels", stage, required_at(StageKind.KERNELS), self._run_lowered)

    def _run_post_grad(self, stage: StageRun) -> None:
        # Such a graph only runs as kernels. Lineage ties its remaining nodes without values.
        with suppress(_LoweringOnlyError):
            self._run_lowered(stage)
        self._graph_names = set(stage.graph_names().values())

    def _run_lowered(self, stage: StageRun) -> None:
        if self._capture.draws_random_numbers and not internals.inductor_config.fallback_random:
            stage.uncompared = "Inductor draws other random numbers than eager"
        self._compilation.run(stage)

    def _compile(self, module: fx.GraphModule, inputs: list[Any], own: Compiled | None) -> Any:
        if not self._capture.wants("post_grad"):
            return None
        return internals.compile_fx(
            module, inputs, inner_compile=self._compile_graph, config_patches=own and own.options
        )

    def _compile_graph(self, module: fx.GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
        seen: list[Versions] = []
        lower = partial(internals.compile_fx_inner, module, inputs, **options)
        on_cpu = self._capture.device == "cpu"
        with building_together(_BUILDS_AT_ONCE) if on_cpu else nullcontext():
            try:
                compiled, kernels = lower_observed(
                    lower, module, lambda: seen.append(self._versions(module, options))
                )
            except Exception as error:
                if not seen:
                    raise
                return boxed(self._switch(seen[0], partial(raise_later, error), None))
        if not seen:  # Inductor leaves a graph without calls as it is
            if any(node.op.startswith("call") for node in module.graph.nodes):
                raise logged(
                    HarnessError(f"Inductor compiled a graph without {Internals.post_grad_passes}")
                )
            return boxed(self._switch(self._versions(module, options), compiled, None))
        with own_work("taking over what Inductor compiled"):
            compiled.current_callable = self._switch(seen[0], compiled.current_callable, kernels)
        return compiled

    def _versions(self, module: fx.GraphModule, options: dict[str, Any]) -> Versions:
        backward = options.get("is_backward", False)
        static = () if backward else options.get("static_input_idxs", ())

        def freeze(graph: fx.GraphModule) -> Program:
            role: Role = "backward" if backward else "forward"
            inference = options.get("is_inference", False)
            program = Program(graph, role, nested_frame=nested, inference=inference)
            program.nodes = [
                replace(node, static="static" if index in static else None)
                for index, node in enumerate(program.nodes)
            ]
            return program

        nested = self._compilation.had_nested_frame
        return self._capture.versions("post_grad", module, freeze)

    def _switch(self, versions: Versions, run_kernels: Boxed, kernels: KernelMap | None) -> Boxed:
        """Return a function that runs the current stage's version of the graph, or its kernels."""

        def run(args: list[Any]) -> Any:
            stage = self._compilation.stage
            program = versions.at(stage.name)
            if program is not None:
                return _interpret(stage, program, args)
            # Named by its turn: Dynamo compiles anew for a model whose classes are made anew.
            self._lowered.add(lowered := list(versions.programs.values())[-1])
            name = self._lowered.graph_names()[lowered]
            is_new = all(kernel_map.graph != name for kernel_map in stage.kernels)
            if kernels and is_new and name in self._graph_names:
                stage.kernels.append(replace(kernels, graph=name))
            return run_kernels(args)

        return run


def without_kernels() -> AbstractContextManager[object]:
    """Stop Inductor before it builds kernels, which take most of its time.

    The pipeline keeps an error after the last pass for the stage `kernels`.
    """
    return replaced(
        Internals.build_kernels, mock.Mock(side_effect=RuntimeError("no kernels wanted"))
    )


def _interpret(stage: StageRun, program: Program, args: list[Any]) -> Any:
    try:
        return stage.run(program, args)
    except Exception as error:
        targets = (instruction.target for instruction in program.instructions)
        if any(hasattr(target, "_inductor_lowering_function") for target in targets):
            raise _LoweringOnlyError from error
        raise


def _run(capture: Capture) -> None:
    require_compiler(capture.device)
    _Inductor(capture).run()


PIPELINE = Pipeline(
    _run, stages=("pre_grad", "post_grad", "kernels"), pass_stages=("pre_grad", "post_grad")
)
