"""Graphs that Dynamo compiles again in a later stage, as for a model whose classes are made anew.

Only the first compilation's nodes are in the earlier stages, so lineage has to lead to those.
"""

from collections import Counter

from msgspec.structs import replace

from conformance.capture.lineage.observer import current
from conformance.capture.program import Program


class Recompilations:
    """Gives a graph that is compiled again the node ids of its first compilation."""

    def __init__(self) -> None:
        self._first: dict[object, Program] = {}
        self._turns: Counter[object] = Counter()  # in the stage that is running

    def begin_stage(self) -> None:
        self._turns.clear()

    def numbered(self, stage: str, program: Program) -> Program:
        """Return the program, with the ids that an earlier stage's had at this turn, if any."""
        shape = stage, tuple((node.name, node.op, node.inputs) for node in program.nodes)
        self._turns[shape] += 1
        first = self._first.setdefault((shape, self._turns[shape]), program)
        if first is not program:
            _renumber(program, first)
        return program


def _renumber(program: Program, first: Program) -> None:
    program.nodes = [replace(a, id=b.id) for a, b in zip(program.nodes, first.nodes, strict=True)]
    for instruction, node in zip(program.instructions, program.nodes, strict=True):
        current().descent.identify(instruction.node, node.id)
    for pair in zip(program.subprograms.values(), first.subprograms.values(), strict=True):
        _renumber(*pair)
