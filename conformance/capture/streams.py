"""The ATen ops that a graph's nodes run, in order, to be aligned with eager's."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from conformance.capture.program import Instruction, Program
from conformance.data.ops import is_uninitialised
from conformance.data.trace import Event, Role, Value, Values
from conformance.eager.instance import in_final_backward
from conformance.torch_internals.distributed import wait_for_collective
from conformance.torch_internals.fingerprints import fingerprint, fingerprints
from conformance.torch_internals.modes import AtenOps, tensors_in, tracing_fakes
from conformance.torch_internals.op_names import function_name


class Stream:
    """Collects the ATen ops that nodes run."""

    def __init__(self) -> None:
        self._events: list[tuple[Program, str, Role, str, Value | None]] = []
        self._last: tuple[torch.Tensor, Value | None] | None = None

    def mark(
        self, program: Program, instruction: Instruction, op: str = "", value: Value | None = None
    ) -> None:
        """Add an event for a call node. With no `op`, it stands for a node that ran none."""
        if instruction.kind.startswith("call"):
            self._events.append((program, instruction.name, _role(program), op, value))

    def record(
        self,
        program: Program,
        instruction: Instruction,
        evaluate: Callable[[], Any],
        bodies: Sequence[Program],
    ) -> Any:
        """Evaluate a node, and add the ops that it runs. `bodies` are its subgraphs."""
        count = bodies_at = len(self._events)

        def on_op(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
            nonlocal bodies_at
            result = op(*args, **kwargs)
            if not tracing_fakes():
                if op is instruction.target:  # its autograd kernel may have run other ops first
                    bodies_at = len(self._events)
                name = function_name(op)
                wait_for_collective(name, result)
                self.mark(
                    program,
                    instruction,
                    name,
                    None if is_uninitialised(name) else self._first(result),
                )
            return result

        with AtenOps(on_op):
            result = evaluate()
        if len(self._events) == count:
            self.mark(program, instruction, "", self._first(result))
        self._insert(bodies, bodies_at)
        return result

    def _insert(self, bodies: Sequence[Program], position: int) -> None:
        """Add the nodes of subgraphs. They run inside their op, where no mode sees them."""
        later, self._events[position:] = self._events[position:], []
        for body in bodies:
            for instruction in body.instructions:
                self.mark(body, instruction)
        self._events += later

    def _first(self, result: Any) -> Value | None:
        tensors = tensors_in(result)
        self._last = (tensors[0], fingerprint(tensors[0])) if tensors else None
        return self._last[1] if self._last else None

    def fingerprints(self, result: Any) -> Values:
        """Fingerprint a node's result, which is often the tensor that its last op just gave."""
        last, self._last = self._last, None
        return (last[1],) if last and last[0] is result else fingerprints(result)

    def events(self, graph_names: Mapping[Program, str]) -> tuple[Event, ...]:
        return tuple(
            Event(graph_names[program], node, role, op, value)
            for program, node, role, op, value in self._events
            if program in graph_names
        )


def _role(program: Program) -> Role:
    if program.role == "joint":
        return "joint"
    return "backward" if in_final_backward.get() else "forward"
