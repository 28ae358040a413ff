"""The truth where eager gives none: what the nodes of the first stage claim.

That is so for a watched program, for a saved one, and for a branch that no input runs. Known
defects match on circumstances that an eager run shows, such as a write through a view. Here those
are read from the graph.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from conformance.data.annotations import MODULE_LABEL
from conformance.data.ops import short_name
from conformance.data.trace import EagerOp, Graph, GraphNode, Stage, Step, Witness
from conformance.judge.tying.origins import Key, tied_to
from conformance.judge.tying.ties import Ancestor

# By op, the position among its subgraphs of the one that runs in the backward.
_BACKWARD_BODIES = {"autograd_function_apply": 1, "register_hook": 0}


def add_claims(
    witness: Witness, stages: Sequence[Stage], keys: Collection[Key]
) -> tuple[Witness, dict[int, Ancestor]]:
    """Add a step to the witness for each of these calls of the first stage.

    Also returns each call's own step, by the id of its node.
    """
    first = stages[0]
    calls = [(graph, node) for graph, node in first.nodes() if (graph.name, node.name) in keys]
    numbers = {node.id: number for number, (_, node) in enumerate(calls, len(witness.steps))}
    steps = dict(zip(numbers, _claimed_steps(first, calls, numbers), strict=True))
    differentiated = _find_differentiated(stages) & steps.keys()
    backward = (replace(steps[node], phase="backward") for node in sorted(differentiated))
    paths = {call.path: call.path for step in steps.values() for call in step.modules if call.path}
    opened = [graph.open_annotation for graph in first.graphs if graph.open_annotation]
    witness = replace(
        witness,
        steps=(*witness.steps, *steps.values(), *backward),
        ops=(*witness.ops, *_claimed_ops(first, calls, numbers)),
        lines=(*witness.lines, *(Step(-1, "forward", "", (), keys, ()) for keys in opened)),
        module_names=paths | witness.module_names,
    )
    return witness, {node: Ancestor(tied_to([step], "claimed"), ()) for node, step in steps.items()}


def _claimed_steps(
    stage: Stage, calls: list[tuple[Graph, GraphNode]], numbers: dict[int, int]
) -> Iterator[Step]:
    aliases = {k: v for graph in stage.graphs for k, v in _find_aliases(graph, numbers).items()}
    owners = dict(_find_custom_functions(stage, numbers))
    partners = {n.seq_nr: numbers[n.id] for _, n in reversed(calls) if not n.backward}
    for graph, node in calls:
        number, (owner, is_backward) = numbers[node.id], owners.get(graph.name, (None, False))
        annotation = graph.open_annotation | node.annotation
        if not stage.is_truth:
            annotation.pop(MODULE_LABEL, None)  # an audit's tag, as on the nodes that have run
        step = Step(number, "forward", node.function or "", node.frames, annotation, ())
        step = replace(step, modules=node.module_calls, aliases=aliases.get(number, ()))
        is_owner = short_name(node.op) in _BACKWARD_BODIES
        step = replace(step, custom_function=number if is_owner else owner)
        if is_backward:
            step = replace(step, call=owner, phase="backward")
        elif node.backward:  # of a joint graph
            phase = "accumulation" if node.accumulates else "backward"
            step = replace(step, call=partners.get(node.seq_nr, number), phase=phase)
        yield step


def _claimed_ops(
    stage: Stage, calls: list[tuple[Graph, GraphNode]], numbers: dict[int, int]
) -> Iterator[EagerOp]:
    """Yield the ops that the calls were seen to run, and else those that they name."""
    unseen = {(graph.name, node.name): node for graph, node in calls}
    nodes = dict(unseen)
    for event in stage.stream:
        if node := nodes.get((event.graph, event.node)):
            unseen.pop((event.graph, event.node), None)
            values = (event.value,) if event.value else ()
            if event.op or not node.unpacks:
                yield EagerOp(event.op or node.op, numbers[node.id], values, bool(event.op))
    for node in unseen.values():
        yield EagerOp(node.op + "_" * _writes(node), numbers[node.id], ())


def _find_custom_functions(
    stage: Stage, numbers: dict[int, int]
) -> Iterator[tuple[str, tuple[int, bool]]]:
    """Yield each body of a Function or hook, with its call and whether it is the backward."""
    for _, node in stage.nodes():
        if node.id in numbers and short_name(node.op) in _BACKWARD_BODIES:
            for index, body in enumerate(node.subgraphs):
                yield body, (numbers[node.id], index == _BACKWARD_BODIES[short_name(node.op)])


def _find_differentiated(stages: Sequence[Stage]) -> set[int]:
    """Return the ids of the first stage's nodes from which some backward node was made."""
    roots: dict[int, set[int]] = {node.id: {node.id} for _, node in stages[0].nodes()}
    found: set[int] = set()
    for node in (node for stage in stages[1:] for _, node in stage.nodes()):
        roots[node.id] = set().union(*(roots.get(parent.id, ()) for parent in node.parents))
        found.update(*(roots.get(p.id, ()) for p in node.parents if p.phase == "backward"))
    return found


def _shared_inputs(node: GraphNode) -> list[str]:
    if short_name(node.op) == "setitem":
        return list(node.inputs[:1])
    claimed = {} if node.unpacks else node.meta.get("val_aliases", {})
    return [name for name, shares in claimed.items() if shares]


def _writes(node: GraphNode) -> bool:
    """Whether it writes its input: by its name, or by an `inplace` that is true."""
    name = short_name(node.op)
    says_so = name.endswith("_") or name == "setitem" or "True" in node.arguments
    return says_so and bool(_shared_inputs(node))


def _find_aliases(graph: Graph, numbers: dict[int, int]) -> dict[int, tuple[int, ...]]:
    """Map each call that uses written memory, once that has a view, to its viewers and writers."""
    base: dict[str, str] = {}
    sharing: dict[str, list[GraphNode]] = defaultdict(list)  # by base
    viewed: set[str] = set()
    uses: dict[int, set[str]] = {}  # by call, the bases that had a view by then
    for node in (node for node in graph.nodes if node.id in numbers):
        if shared := _shared_inputs(node):
            base[node.name] = base.get(shared[0], shared[0])
            sharing[base[node.name]].append(node)
            if not _writes(node) or "setitem" in node.op:
                viewed.add(base[node.name])
        uses[numbers[node.id]] = {base.get(name, name) for name in node.inputs} & viewed
    written = {name for name, nodes in sharing.items() if any(map(_writes, nodes))}
    return {
        call: tuple(sorted({numbers[n.id] for name in bases & written for n in sharing[name]}))
        for call, bases in uses.items()
    }
