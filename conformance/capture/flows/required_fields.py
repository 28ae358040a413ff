"""The fields that a flow's stage is held to: those of the stage before, or of its producer."""

from collections.abc import Sequence

from msgspec.structs import replace

from conformance.capture.flows import executorch, onnx
from conformance.capture.flows.artifacts import Piece
from conformance.data.trace import Stage
from conformance.judge.field import StageKind
from conformance.judge.fields import all_fields, required_at


def with_required_fields(stage: Stage, earlier: Sequence[Stage], pieces: Sequence[Piece]) -> Stage:
    """Return the stage with its parent, its required fields, and those that it may gain."""
    before, present = _derives_from(stage, earlier), _present(stage)
    if stage.inner_captures:  # it has captured the model anew
        fields = set.intersection(*(set(inner.supplies) for inner in stage.inner_captures))
    else:
        fields = set(before.supplies) if before else present
    only_in_flows = {name for name in present if {*all_fields()[name].due} == {StageKind.FLOW}}
    fields = fields - {"autograd_pairing"} | only_in_flows
    if any(graph.role == "joint" for graph in stage.graphs):
        fields.add("autograd_pairing")
        stage = replace(stage, repeats=(*stage.repeats, "aot_joint:joint"))
    absent = {field for piece in pieces for field in _impossible_fields(piece)}
    return replace(
        stage,
        parent=before.name if before else None,
        # Where its producer supplies no field, it still has to hold a graph that can be tied.
        supplies=tuple(sorted(fields - absent)) or ("nothing",),
        gained=tuple(sorted({*required_at(StageKind.GAINED_IN_FLOW)} - fields - absent)),
    )


def _derives_from(stage: Stage, earlier: Sequence[Stage]) -> Stage | None:
    """Return the stage before, or an earlier one if the flow has gone back to that one's graph."""
    parents = {parent.id for _, node in stage.nodes() for parent in node.parents}
    return max(
        reversed(earlier),
        key=lambda candidate: sum(n.id in parents for g, n in candidate.nodes() if not g.within),
        default=None,
    )


def _present(stage: Stage) -> set[str]:
    """Return the fields that some call node of the stage has."""
    calls = [node for _, node in stage.nodes() if node.kind == "call"]
    return {
        name for name in required_at(StageKind.FLOW) if any(map(all_fields()[name].show, calls))
    }


def _impossible_fields(piece: Piece) -> set[str]:
    """Return the fields that this kind of artifact cannot hold."""
    program = piece.programs[0]
    if onnx.is_program(piece.thing):
        return {*required_at(StageKind.FLOW), *required_at(StageKind.GAINED_IN_FLOW)} - onnx.FIELDS
    if program.role == "joint" and program.source_key == "torch_fn":
        return {"source_fn"}  # AOTAutograd pairs only Dynamo's field with backward nodes
    if piece.handles is None and executorch.is_emitted(program):
        return {"debug_handles"}  # only its manager has the map that leads to them
    return set()
