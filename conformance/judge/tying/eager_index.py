"""The witness, indexed for the questions that tying asks."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import cached_property

from msgspec.structs import replace

from conformance.data.ops import is_collective, short_name
from conformance.data.trace import Frame, Phase, Step, Value, Witness
from conformance.data.values import ValueIndex


class EagerIndex:
    """Looks up eager's calls by their ops, values, lines and phases."""

    def __init__(self, witness: Witness) -> None:
        self.witness = witness
        self.ops = witness.ops
        self.steps = witness.steps
        self.differentiated = {step.call for step in self.steps if step.phase == "backward"}
        self._backward_callers = {
            step.call: step.caller for step in self.steps if step.caller is not None
        }
        self.collective_calls = {
            self.steps[op.step].call for op in self.ops if is_collective(op.op)
        }
        self.writing_calls = {
            self.steps[op.step].call
            for op in self.ops
            if short_name(op.op).endswith("_") and self.steps[op.step].phase == "forward"
        }
        self.annotation_keys = {
            k for step in (*self.steps, *witness.lines) for k in step.annotation
        }
        self.values_of_call: dict[int | None, list[Value]] = defaultdict(list)
        for op in self.ops:
            self.values_of_call[self.steps[op.step].call] += op.values
        self._written_backward: dict[int, list[Step]] = defaultdict(list)
        for step in self.steps:
            if step.phase == "backward" and step.frames != self.steps[step.call].frames:
                self._written_backward[step.call].append(step)
        self.lines_by_stack: dict[tuple[Frame, ...], list[Step]] = defaultdict(list)
        for line in witness.lines:
            self.lines_by_stack[line.frames].append(line)

    @cached_property
    def by_value(self) -> ValueIndex[int]:
        return ValueIndex(
            (value, index) for index, op in enumerate(self.ops) for value in op.values
        )

    def step_of(self, op: int) -> Step:
        return self.steps[self.ops[op].step]

    def steps_of(self, ops: set[int]) -> set[int]:
        return {self.ops[op].step for op in ops}

    def in_phase(self, step: Step, phase: Phase) -> list[Step]:
        """Return the steps that stand for a call in this phase.

        A backward op is its forward op's, or from a line of the user's own `backward`.
        """
        if phase == "forward" or step.phase == phase:
            return [step]
        caller = self._backward_callers.get(step.call)
        if phase == "accumulation":
            return [replace(step, phase=phase, caller=caller, annotation={})]
        return [
            replace(step, phase=phase, caller=caller),
            *self._written_backward.get(step.call, ()),
        ]

    def aliases_of(self, step: Step) -> list[Step]:
        """Return the calls that viewed or wrote the memory that this one depends on."""
        if step.phase == "accumulation":
            return []
        return [replace(self.steps[call], phase=step.phase) for call in step.aliases]

    def views_of(self, step: Step) -> list[Step]:
        """Return the calls that ever viewed the memory which this one wrote."""
        uses = (use.aliases for use in self.steps if step.call in use.aliases)
        return [self.steps[call] for call in sorted(set().union(*uses) - self.writing_calls)]

    def lines_between(self, after: int, before: int) -> list[Step]:
        """Return the lines that were running at any time from one op to a later one."""
        visits = self.witness.visits
        low, high = bisect_left(visits, (after + 1,)), bisect_right(visits, (before + 1,))
        lines = [self.witness.lines[line] for _, line in visits[low:high]]
        return [*reversed(lines), *(self._find_callers(self.step_of(after)) if after >= 0 else ())]

    def _find_callers(self, step: Step) -> list[Step]:
        """Return the lines that go on when a call returns. Python reports no new visit to them."""
        return [
            line
            for depth in range(len(step.frames), 0, -1)
            for line in self.lines_by_stack.get(step.frames[:depth], ())
            if line.modules == step.modules[: len(line.modules)]
            and line.annotation.items() <= step.annotation.items()
        ]


def line_key(frame: Frame | None) -> tuple[str, int] | None:
    return None if frame is None else (frame.file, frame.line)
