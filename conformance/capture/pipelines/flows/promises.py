"""The fields that a flow's stage is held to: those of the stage before, or of its producer."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from conformance.capture.pipelines.flows import executorch, onnx
from conformance.capture.pipelines.flows.artifacts import Piece
from conformance.data.claims import provenance
from conformance.data.trace import GraphNode, Stage

_HAS: dict[str, Callable[[GraphNode], object]] = {
    "annotations": lambda node: node.annotation,
    "stack_trace": lambda node: node.frames,
    "module_stack": lambda node: node.modules,
    "source_fn": lambda node: node.source_fn,
    "value_meta": lambda node: node.declared,
    "debug_handles": lambda node: node.debug_handles,
}


def promised(stage: Stage, earlier: Sequence[Stage], pieces: Sequence[Piece]) -> Stage:
    before = _derives_from(stage, earlier)
    stage = replace(stage, parent=before.name if before else None)
    if stage.sources:  # it has captured the model anew
        fields = set.intersection(*(set(each.supplies) for each in stage.sources))
    elif before:
        fields = {*before.supplies, *_gained(before, earlier[: earlier.index(before)])}
    else:
        fields = set(_present(stage))
    fields -= {"autograd_pairing"}
    fields |= {"debug_handles"}.intersection(_gained(stage, earlier))  # no two ops share one
    if any(each.handles is None and executorch.is_emitted(each.programs[0]) for each in pieces):
        fields -= {"debug_handles"}  # only its manager has the map that leads to them
    if any(graph.role == "joint" for graph in stage.graphs):
        fields.add("autograd_pairing")
        if pieces[0].programs[0].source_key == "torch_fn":  # AOTAutograd pairs only the other
            fields.discard("source_fn")
        stage = replace(stage, repeats=(*stage.repeats, "aot_joint:joint"))
    if any(onnx.is_program(piece.thing) for piece in pieces):
        fields &= onnx.FIELDS
    # Where its producer supplies no field, it is still tied, and still has to hold a graph.
    return replace(stage, supplies=tuple(sorted(fields)) or ("nothing",))


def _derives_from(stage: Stage, earlier: Sequence[Stage]) -> Stage | None:
    """The stage before, unless the flow has gone back to an earlier one's graph."""
    parents = {parent.id for _, node in stage.nodes() for parent in node.parents}
    its_own = (each for each in earlier[::-1] if any(n.id in parents for _, n in each.nodes()))
    return next(its_own, earlier[-1] if earlier else None)


def _present(stage: Stage) -> Iterator[str]:
    """Of a first stage whose producer was not seen. Any node with a field shows that it has one."""
    calls = [node for _, node in stage.nodes() if node.kind == "call"]
    return (field for field, has in _HAS.items() if any(map(has, calls)))


def _gained(stage: Stage, earlier: Sequence[Stage]) -> Iterator[str]:
    """Fields that a step has given most nodes, as `ShapeProp` or a retrace does."""
    calls = [node for _, node in stage.nodes() if node.kind == "call" and not node.calls_graph]
    before = (*earlier, *(source for each in (*earlier, stage) for source in each.sources))
    known = {(node.name, node.target) for each in before for _, node in each.nodes()}
    traced = {"provenance": lambda n: any((s.name, s.target) in known for s in provenance(n))}
    for field, has in (_HAS | traced).items():
        # An annotation is a fact of the model, which no later step can supply.
        if field != "annotations" and 2 * sum(bool(has(node)) for node in calls) > len(calls):
            yield field
