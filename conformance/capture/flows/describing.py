"""An artifact's graphs as plain data, with no model to run them for."""

from typing import Any

from msgspec.structs import replace
from torch.export import ExportedProgram

from conformance.capture.flows.artifacts import KINDS, Piece, frozen, pieces_of
from conformance.capture.flows.onnx import Translations
from conformance.capture.recorder import Recorder
from conformance.data.errors import InputError
from conformance.data.trace import Stage


def as_stage(artifact: Any) -> Stage:
    """Freeze an artifact's graphs into a stage, without running them."""
    pieces = frozen(pieces_of(artifact), Translations())
    if not pieces:
        raise InputError(f"{type(artifact).__name__} holds no graph. It must be {KINDS}")
    recorder = Recorder()
    for piece in pieces:
        for program in piece.programs:
            recorder.add(program)
    graphs = recorder.graphs()
    names = {recorder.graph_names()[piece.programs[0]]: _input_names(piece) for piece in pieces}
    named = (
        replace(graph, nodes=tuple(replace(n, holds=held.get(n.name, ())) for n in graph.nodes))
        for graph in graphs
        for held in [names.get(graph.name, {})]
    )
    return Stage("", graphs=tuple(named))


def _input_names(piece: Piece) -> dict[str, tuple[str, ...]]:
    """Name the inputs as a run would: a weight by its path, and any other by its position."""
    exported = piece.thing if isinstance(piece.thing, ExportedProgram) else None
    specs = exported.graph_signature.input_specs if exported else ()
    state = {spec.arg.name: (f"state {spec.target}",) for spec in specs if spec.target}
    inputs = (name for name in piece.programs[0].input_names if name not in state)
    return state | {name: (f"input {index}",) for index, name in enumerate(inputs)}
