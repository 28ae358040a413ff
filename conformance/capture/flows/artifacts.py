"""What a flow may yield, and the graphs in it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import ExportedProgram

from conformance.capture.flows import executorch, onnx
from conformance.capture.metadata import source_key_of
from conformance.capture.nested_graphs import modules_with_graphs
from conformance.capture.program import Program

KINDS = (
    "a GraphModule, an ExportedProgram, a module that holds such graphs, an ONNXProgram, "
    "one of ExecuTorch's program managers, or a list or dict of those"
)


@dataclass(frozen=True)
class Piece:
    """One module, exported program or ONNX program in what a flow has yielded."""

    thing: Any
    handles: dict[int, list[int]] | None = None  # by instruction, once ExecuTorch has emitted it
    programs: tuple[Program, ...] = ()  # once it is frozen: its own graph first, if it has one


def pieces_of(artifact: Any) -> list[Piece]:
    """List the things in an artifact that hold a graph."""
    if isinstance(artifact, Mapping | list | tuple):
        items = artifact.values() if isinstance(artifact, Mapping) else artifact
        return [piece for item in items for piece in pieces_of(item)]
    if executorch.is_manager(artifact):
        return [Piece(*method) for method in executorch.methods_of(artifact)]
    return [Piece(artifact)] if onnx.is_program(artifact) or modules_in(artifact) else []


def modules_in(thing: Any) -> list[torch.nn.Module]:
    """List the modules that have a graph, but not the bodies of higher-order ops."""
    module = thing.graph_module if isinstance(thing, ExportedProgram) else thing
    return modules_with_graphs(module) if isinstance(module, torch.nn.Module) else []


def frozen(pieces: list[Piece], translations: onnx.Translations) -> list[Piece]:
    """Freeze the graphs of each piece, and return the pieces with their `programs`."""
    modules = [
        [translations.as_graph_module(thing)] if onnx.is_program(thing) else modules_in(thing)
        for thing in (piece.thing for piece in pieces)
    ]
    distinct = list(dict.fromkeys(module for held in modules for module in held))
    key = source_key_of(distinct)
    exported = (piece.thing for piece in pieces if isinstance(piece.thing, ExportedProgram))
    owners = {program.graph_module: program for program in exported}
    programs = {
        module: Program(module, source_key=key, with_callees=False, exported=owners.get(module))
        for module in distinct
    }
    for program in programs.values():
        if any(p.phase != "forward" for node in program.nodes for p in node.parents):
            program.role = "joint"
    for piece, (root, *_) in zip(pieces, modules, strict=True):
        if piece.handles is not None:
            executorch.follow_instructions(programs[root], piece.handles)
    return [
        replace(piece, programs=tuple(programs[module] for module in held))
        for piece, held in zip(pieces, modules, strict=True)
    ]
