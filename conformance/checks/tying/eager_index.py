"""The witness, indexed for the questions that tying asks."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from msgspec.structs import replace

from conformance.data.ops import is_collective
from conformance.data.trace import Frame, Step, Witness
from conformance.data.values import ValueIndex


class EagerIndex:
    def __init__(self, witness: Witness) -> None:
        self.witness = witness
        self.ops = witness.ops
        self.steps = witness.steps
        self.by_value = ValueIndex(
            (value, index) for index, op in enumerate(self.ops) for value in op.values
        )
        self.differentiated = {step.call for step in self.steps if step.phase == "backward"}
        self.collective_calls = {
            self.steps[op.step].call for op in self.ops if is_collective(op.op)
        }
        self._users: dict[int, list[int]] = defaultdict(list)
        for index, op in enumerate(self.ops):
            for producer in op.inputs:
                self._users[producer].append(index)
        self._by_line: dict[object, dict[object, Step]] = defaultdict(dict)
        calls = sorted((s for s in self.steps if s.phase == "forward"), key=lambda s: not s.aliases)
        for step in (*calls, *witness.lines):
            context = (step.phase, step.frames, tuple(step.annotation.items()), step.modules)
            self._by_line[line_key(step.frame)].setdefault(context, step)
        self.reader_steps = cache(self._reader_steps)

    def steps_of(self, ops: Iterable[int]) -> set[int]:
        return {self.ops[op].step for op in ops}

    def _reader_steps(self, op: int) -> frozenset[int]:
        """The steps that read this op's result, directly or through ops that only pass it on."""
        found: set[int] = set()
        pending, seen = [op], {op}
        while pending:
            for user in self._users[pending.pop()]:
                found.add(self.ops[user].step)
                if self.ops[user].forwards and user not in seen:
                    seen.add(user)
                    pending.append(user)
        return frozenset(found)

    def seen_at(self, frame: Frame | None) -> list[Step]:
        """Every way in which eager ran this line. None stands for torch's own modules."""
        return list(self._by_line.get(line_key(frame), {}).values())

    def aliases_of(self, step: Step) -> list[Step]:
        if step.phase == "accumulation":
            return []
        return [replace(self.steps[call], phase=step.phase) for call in step.aliases]


def line_key(frame: Frame | None) -> tuple[str, int] | None:
    return None if frame is None else (frame.file, frame.line)
