"""What a pipeline works with: fresh instances of the case, and a record of each stage."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace
from torch import fx
from torch.export import ExportedProgram

from conformance.capture.lineage.culprits import culprit, culprit_of, culprit_of_error, own_line
from conformance.capture.lineage.observer import current
from conformance.capture.passes import (
    apply_pass,
    label_modules,
    require_graph,
    with_current_names,
)
from conformance.capture.plan import pass_stage, passes_at, planned_stages
from conformance.capture.program import Program
from conformance.capture.recompiled import Recompilations
from conformance.capture.recorder import Recorder
from conformance.data.case import Case, Pass
from conformance.data.errors import HarnessError, InputError, UnsupportedError
from conformance.data.messages import Progress, notify
from conformance.data.trace import KernelMap, Observation, Raised, Stage
from conformance.eager.comparing import Comparison
from conformance.eager.instance import Backward, Forward, Instance, build, execute
from conformance.eager.observations import (
    Visible,
    collect_results,
    run_eagerly,
    summarize_state,
    without_unheld,
)
from conformance.eager.rounding import Movement, Rounding, Run, measure_movements
from conformance.eager.shared_state import preserving
from conformance.torch_internals.fingerprints import fingerprint
from conformance.torch_internals.hooks import own_error
from conformance.torch_internals.names import internals
from conformance.torch_internals.refusals import refusal
from conformance.torch_internals.settings import keeping_harness_config
from conformance.torch_internals.source_files import raised_by_harness

Freeze = Callable[[fx.GraphModule], Program]

# What fails inside these is the fault of the graph or the pass, even on a line of ours.
_CALLING_OTHERS = (execute, apply_pass, with_current_names)

START = ""
"""The parent of a pipeline's first stage."""


class Capture:
    """One case on its way through one pipeline."""

    def __init__(
        self,
        case: Case,
        pipeline: str,
        device: str,
        mesh: Any,
    ) -> None:
        self.case = case
        self.pipeline = pipeline
        self.device = device
        self.mesh = mesh
        self.reference: Visible = {}
        self.reference_runs: dict[int, Run] = {}  # by variant, where it is not plain eager
        self.draws_random_numbers = False
        self.unread_attributes: set[str] = set()  # the tensors that eager did not touch
        self.rewritten: dict[str, torch.Tensor] = {}  # the weights that a pass has changed
        self.stages: list[Stage] = []
        self.planned = planned_stages(case, pipeline)
        self._comparisons: dict[int, Comparison] = {}  # by variant
        self._recompilations = Recompilations()
        self._changed_by: set[str] = set()
        self._symbols: dict[str, torch.SymInt] = {}  # those of all graphs so far, by name
        self._first_supplies: tuple[str, ...] = ()

    def instance(self, variant: int = 0) -> Instance:
        """Build a fresh model and inputs, with the weights as passes have left them."""
        instance = self._build(variant)
        for name, tensor in instance.state().items() if self.rewritten else ():
            if name in self.rewritten:
                tensor.data = self.rewritten[name].clone()
        return instance

    def _build(self, variant: int) -> Instance:
        with keeping_harness_config():
            return build(self.case, self.device, self.mesh, variant)

    def instances(self) -> Iterator[Instance]:
        """Build a fresh instance for `inputs`, then one for each of `more_inputs`."""
        return map(self.instance, range(1 + len(self.case.more_inputs)))

    def state_and_inputs(self, variant: int = 0) -> Instance:
        """Build a fresh instance to run a captured module on, and leave that module as it is.

        It may hold the layers of a model that all instances share, as a pass or flow left them.
        """
        shared = self.case.shared()
        with preserving(shared):
            return self.instance(variant).set_apart(shared)

    def held_instances(self, holder: torch.nn.Module) -> Iterator[Instance]:
        """Like `instances`, but each resets the state that `holder` keeps, and uses that."""
        for variant in range(1 + len(self.case.more_inputs)):
            yield self.state_and_inputs(variant).held_by(holder)

    def compare(self, found: Visible, variant: int) -> list[Observation]:
        """Compare the results of one of the case's inputs with eager's."""
        if variant not in self._comparisons:
            rounding = Rounding(self._movements(variant))
            self._comparisons[variant] = Comparison(self.reference, self.case.tolerance, rounding)
        with preserving(self.case.shared()):  # measuring rounding runs the model again
            return list(self._comparisons[variant].observe(found))

    def _movements(self, variant: int) -> Iterable[Movement]:
        moved = measure_movements(
            partial(self._build, variant),
            self.reference_runs.get(variant, run_eagerly),
            self.reference,
            draws_random_numbers=self.draws_random_numbers,
        )
        # A run that only one rank needs would wait for the others for ever.
        return list(moved) if self.case.mesh and self.case.mesh.ranks == "real" else moved

    def specialized(self, programs: Iterable[Program]) -> tuple[str, ...]:
        """Name the symbols of these and earlier graphs that a guard has replaced by now."""
        parts = (
            part for program in programs for one in program.instructions for part in one.symbolic
        )
        self._symbols |= {str(e.expression): e.live for e in parts if e.expression.is_Symbol}
        return tuple(name for name, size in self._symbols.items() if str(size) != name)

    def wants(self, stage: str) -> bool:
        return stage in self.planned

    def skipped(self) -> tuple[str, ...]:
        """Return the wanted stages that did not run although no error stood in their way."""
        if any(stage.raised for stage in self.stages):
            return ()
        ran = {stage.name for stage in self.stages}
        return tuple(name for name in self.planned if name not in ran)

    def record(
        self,
        name: str,
        parent: str | None,
        supplies: tuple[str, ...],
        run: Callable[["StageRun"], object],
    ) -> str | None:
        """Call `run` for a stage, and again for each of the case's passes on it.

        Returns the parent for the stages that derive from this one. That is None if this one
        raised or was not wanted, and then they do not run.
        """
        if not self.wants(name):
            return None
        for fn in [None, *passes_at(self.case, self.pipeline, name)]:
            if parent is None:
                break
            stage = self._run(
                StageRun(self, pass_stage(fn) if fn else name, fn), run, parent, supplies
            )
            self.stages.append(stage)
            if fn and not stage.raised and stage.name not in self._changed_by:
                raise InputError(f"{stage.name} changed nothing in {self.pipeline}")
            parent = None if stage.raised else stage.name
        return parent

    def record_later(
        self, name: str, parent: str | None, run: Callable[["StageRun"], object]
    ) -> list[Stage]:
        """Run a last stage now, for the caller to add after those that its run has compiled."""
        count = len(self.stages)
        self.record(name, parent, (), run)
        recorded, self.stages[count:] = self.stages[count:], []
        return recorded

    def _run(
        self,
        stage: "StageRun",
        run: Callable[["StageRun"], object],
        parent: str,
        supplies: tuple[str, ...],
    ) -> Stage:
        if not self.stages:
            self._first_supplies = supplies
        self._recompilations.begin_stage()
        notify(Progress(self.pipeline, stage.name))
        stage.attempt(run)
        return replace(stage.frozen(parent, supplies), last_break=current().authors.last_break)

    def apply(self, fn: Pass, module: fx.GraphModule) -> ExportedProgram | None:
        """Run a pass on `module` in place. If it returns an exported program, return that."""
        changed, program = apply_pass(fn, module)
        if changed:
            self._changed_by.add(pass_stage(fn))
        return program

    def label(self, stage: str, module: fx.GraphModule) -> None:
        """Label the nodes of the first stage with their modules, if the case asks for it."""
        is_first = self.case.label_modules and stage == self.planned[0]
        if is_first and "annotations" in self._first_supplies:
            label_modules(module)

    def versions(self, stage: str, module: fx.GraphModule, freeze: Freeze) -> "Versions":
        """Apply all of a stage's passes now, for a graph that a compiler is about to consume."""
        self.label(stage, module)
        programs = {stage: self._recompilations.numbered(stage, freeze(module))}
        for fn in passes_at(self.case, self.pipeline, stage):
            try:
                require_graph(fn, self.apply(fn, module))
                programs[pass_stage(fn)] = self._recompilations.numbered(
                    pass_stage(fn), freeze(module)
                )
            except Exception as error:
                return Versions(programs, error)
        return Versions(programs)


@dataclass(frozen=True)
class Versions:
    """One graph at a stage and after each of its passes, up to one that raised."""

    programs: dict[str, Program]
    error: Exception | None = None

    def at(self, stage: str) -> Program | None:
        """Return the graph at a stage, or None at a later one. Raise if a pass has raised."""
        if stage not in self.programs and self.error:
            raise self.error
        return self.programs.get(stage)


class StageRun(Recorder):
    """One stage while it runs."""

    def __init__(self, capture: Capture, name: str, fn: Pass | None = None) -> None:
        super().__init__()
        self.capture = capture
        self.name = name
        self.is_pass = fn is not None
        self.kernels: list[KernelMap] = []
        self.observations: tuple[Observation, ...] | None = None
        self.ran_backward = False
        self.culprit = culprit_of(fn) if fn else None
        self.uncompared = ""  # why its numbers are not compared with eager's
        self.without_gradients = ""  # why only those are not
        self.compares_state = True
        self.is_truth = False
        self.narrows_sizes = False
        self.raised: Raised | None = None
        self.inner_captures: tuple[Stage, ...] = ()
        self.repeats: tuple[str, ...] = ()
        self._fn = fn

    def attempt(self, run: Callable[["StageRun"], object], by: object = None) -> None:
        """Call `run`, and keep its error as part of the stage. `by` is the user's code at work."""
        try:
            run(self)
        except (InputError, UnsupportedError, HarnessError, MemoryError):
            raise
        except Exception as error:
            if raised_by_harness(error, _CALLING_OTHERS):
                raise own_error(error, f"the stage {self.name}") from error
            types = tuple(kind.__name__ for kind in type(error).__mro__[:-1])
            line = own_line(error, by or self._fn) if by or self._fn else None
            if line:
                self.culprit = culprit(line.file, line.function, line.line)
            declined = None if self.culprit else refusal(error)
            self.raised = Raised(types, str(error), declined, culprit_of_error(error), line)

    def frozen(self, parent: str | None, supplies: tuple[str, ...]) -> Stage:
        """Return the stage as plain data."""
        graphs, stream = self.recorded()
        return Stage(
            name=self.name,
            parent=parent or None,
            supplies=supplies,
            graphs=graphs,
            kernels=tuple(self.kernels),
            observations=None if self.raised else self.observations,
            ran_backward=self.ran_backward,
            raised=self.raised,
            stream=stream,
            culprit=self.culprit,
            inner_captures=self.inner_captures,
            is_truth=self.is_truth,
            repeats=self.repeats,
            uncompared=self.uncompared,
            without_gradients=self.without_gradients,
            narrows_sizes=self.narrows_sizes,
            specialized=self.capture.specialized(self.programs),
        )

    def apply_pass(self, module: fx.GraphModule) -> None:
        """Apply the case's pass, if this stage is one."""
        self.capture.label(self.name, module)
        if self._fn:
            require_graph(self._fn, self.capture.apply(self._fn, module))

    def apply_pass_to_holder(self, module: fx.GraphModule) -> None:
        """Apply the case's pass to a graph that holds the weights. Keep those that it changes."""
        if self._fn is None:
            self.apply_pass(module)
            return
        held = self.capture.state_and_inputs().held_by(module)
        initial = {name: tensor.detach().clone() for name, tensor in held.state().items()}
        self.apply_pass(module)
        for name, tensor in held.state().items():
            if fingerprint(tensor) != fingerprint(initial[name]):
                self.capture.rewritten[name] = tensor.detach().clone()

    def apply_pass_to(self, exported: ExportedProgram) -> ExportedProgram:
        """Apply the case's pass to an exported program, and return the program that goes on."""
        self.capture.label(self.name, exported.graph_module)
        if self._fn is None:
            return exported
        # The signature names the graph's outputs, so it has to follow their replacement.
        hook = exported.graph_signature.get_replace_hook()
        with internals.replace_hook_setter(exported.graph_module)(hook):
            returned = self.capture.apply(self._fn, exported.graph_module)
        return returned or with_current_names(exported)

    def execute(
        self,
        call: Forward,
        *,
        backward: Backward | bool,
        holder: torch.nn.Module | None = None,
    ) -> None:
        """Run what was compiled on each fresh instance, and compare the results with eager's.

        `holder` is the module whose parameters and buffers it uses, if not the instance's own.
        """
        observations: list[Observation] = []
        run_backward = torch.autograd.backward if backward is True else backward or None
        assigned, rewritten = self.capture.unread_attributes, set(self.capture.rewritten)
        for instance in self._instances(holder):
            self.identities = instance.identities()
            initial = summarize_state(instance)
            found = collect_results(execute(instance, call, run_backward), initial)
            if holder is not None or not self.compares_state:
                unheld = assigned | rewritten if self.compares_state else set(instance.state())
                found = without_unheld(found, unheld, self.capture.reference)
            observations += self.capture.compare(found, instance.variant)
        if self.uncompared:
            observations = [replace(observation, deviation=None) for observation in observations]
        # Other weights have other gradients.
        self.ran_backward = bool(backward) and not rewritten
        self.observations = tuple(
            observation
            for observation in observations
            if self.ran_backward or observation.check != "gradients"
        )

    def record_values(self, call: Forward, *, holder: torch.nn.Module | None = None) -> None:
        """Run on each fresh instance only for the values of the nodes, forward only."""
        # torch finds a weight's fake by its memory, so a later stage must meet the same memory.
        with preserving(self.capture.case.shared()):
            for instance in self._instances(holder):
                self.identities = instance.identities()
                execute(instance, call, None)

    def _instances(self, holder: torch.nn.Module | None) -> Iterator[Instance]:
        return self.capture.instances() if holder is None else self.capture.held_instances(holder)
