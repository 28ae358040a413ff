"""ExecuTorch's program managers, and the maps by which their debug handles are read."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace
from torch.export import ExportedProgram

from conformance.capture.program import Program
from conformance.data.plain import leaves

_UNMAPPED = -1


def is_manager(thing: Any) -> bool:
    return hasattr(type(thing), "methods") and hasattr(type(thing), "exported_program")


def methods_of(manager: Any) -> Iterator[tuple[ExportedProgram, dict[int, list[int]] | None]]:
    """Yield each method's program, and the debug handles of its instructions if it is emitted."""
    for name in sorted(manager.methods):
        emitted = hasattr(manager, "debug_handle_map")
        yield manager.exported_program(name), _handles(manager, name) if emitted else None


def _handles(manager: Any, name: str) -> dict[int, list[int]]:
    handles = {key: [*leaves(value)] for key, value in manager.debug_handle_map[name].items()}
    for instruction, delegate in manager.delegate_map[name].items():
        within = leaves([*(delegate["delegate_map"] or {}).values()])
        handles[instruction] = [*handles.get(instruction, ()), *within]
    return handles


def is_emitted(program: Program) -> bool:
    return "non_const_buffer_sizes" in getattr(program.module, "meta", {})


def follow_instructions(program: Program, handles: dict[int, list[int]]) -> None:
    """Give each node the debug handles of its instruction.

    Emitting puts the number of a node's instruction where its debug handle was.
    """
    for index, (node, instruction) in enumerate(
        zip(program.nodes, program.instructions, strict=True)
    ):
        number = instruction.node.meta.get("debug_handle")
        if number is not None and (node.calls_graph or hasattr(instruction.target, "_schema")):
            program.nodes[index] = replace(node, debug_handles=(*handles.get(number, [_UNMAPPED]),))
    for target, body in program.subprograms.items():
        if body.module is program.attributes[target]:  # of control flow, and not of a delegate
            follow_instructions(body, handles)
