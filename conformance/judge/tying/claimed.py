"""The truth about a saved program, which has no eager run: what its own nodes claim."""

from msgspec.structs import replace

from conformance.data.trace import EagerOp, Stage, Step, Witness
from conformance.judge.tying.origins import tied_to
from conformance.judge.tying.ties import Ancestor


def claimed_witness(stage: Stage, ran: Witness) -> tuple[Witness, dict[int, Ancestor]]:
    """Make a witness from what the stage's nodes claim, with a step for each call.

    Also returns each call's own step, by the node's id. `ran` has the results.
    """
    by_key = {(g.name, node.name): node for g, node in stage.nodes() if node.kind == "call"}
    calls, numbers = list(by_key.values()), {key: index for index, key in enumerate(by_key)}
    steps = tuple(
        Step(index, "forward", node.source_fn or "", node.frames, node.annotation, node.modules)
        for index, node in enumerate(calls)
    )
    ops = tuple(
        EagerOp(
            event.op or by_key[event.graph, event.node].op,
            numbers[event.graph, event.node],
            (event.value,) if event.value else (),
            dispatched=bool(event.op),
        )
        for event in stage.stream
        if event.op or not by_key[event.graph, event.node].unpacks
    )
    paths = {call.path: call.path for step in steps for call in step.modules if call.path}
    own = {
        node.id: Ancestor(tied_to([step], "claimed"), ())
        for node, step in zip(calls, steps, strict=True)
    }
    witness = Witness(steps, ops, module_names=paths, observations=ran.observations)
    return replace(witness, traits=ran.traits), own
