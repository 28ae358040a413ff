"""The truth about a watched compilation: what its first graph claims, with no run at all.

Known defects match on circumstances that an eager run shows, such as a write through a view. Here
those are read from the graph.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from conformance.data.ops import short_name
from conformance.data.trace import EagerOp, Graph, GraphNode, Stage, Step, Witness
from conformance.judge.tying.origins import tied_to
from conformance.judge.tying.ties import Ancestor

# By op, the position among its subgraphs of the one that runs in the backward.
_BACKWARD_BODIES = {"autograd_function_apply": 1, "register_hook": 0}


def watched_witness(stages: Sequence[Stage], known: Witness) -> tuple[Witness, dict[int, Ancestor]]:
    """Make a witness with a step for each call of the first stage. Also return those by node id."""
    first = stages[0]
    calls = [(graph, node) for graph, node in first.nodes() if node.kind == "call"]
    numbers = {node.id: index for index, (_, node) in enumerate(calls)}
    aliases = {k: v for graph in first.graphs for k, v in _aliases(graph, numbers).items()}
    owners = dict(_custom_functions(first, numbers))
    steps = []
    for index, (graph, node) in enumerate(calls):
        owner, is_backward = owners.get(graph.name, (None, False))
        step = Step(
            index, "forward", node.source_fn or "", node.frames, node.annotation, node.modules
        )
        step = replace(step, aliases=aliases.get(index, ()), custom_function=owner)
        if short_name(node.op) in _BACKWARD_BODIES:
            step = replace(step, custom_function=index)
        steps.append(replace(step, call=owner, phase="backward") if is_backward else step)
    own = {
        node.id: Ancestor(tied_to([s], "claimed"), ())
        for (_, node), s in zip(calls, steps, strict=True)
    }
    backward = [
        replace(steps[numbers[e]], phase="backward")
        for e in _differentiated(stages)
        if e in numbers
    ]
    ops = (EagerOp(node.op + "_" * _writes(node), numbers[node.id], ()) for _, node in calls)
    paths = {call.path: call.path for step in steps for call in step.modules if call.path}
    return replace(known, steps=(*steps, *backward), ops=tuple(ops), module_names=paths), own


def _custom_functions(
    stage: Stage, numbers: dict[int, int]
) -> Iterator[tuple[str, tuple[int, bool]]]:
    """Yield each body of a Function or hook, with its call and whether it is the backward."""
    for _, node in stage.nodes():
        if (
            node.kind == "call"
            and (position := _BACKWARD_BODIES.get(short_name(node.op))) is not None
        ):
            for index, body in enumerate(node.subgraphs):
                yield body, (numbers[node.id], index == position)


def _differentiated(stages: Sequence[Stage]) -> list[int]:
    """List the first stage's nodes from which some backward node was made."""
    roots: dict[int, set[int]] = {node.id: {node.id} for _, node in stages[0].nodes()}
    found: set[int] = set()
    for _, node in (each for stage in stages[1:] for each in stage.nodes()):
        roots[node.id] = set().union(*(roots.get(each.id, ()) for each in node.parents))
        found.update(*(roots.get(each.id, ()) for each in node.parents if each.phase == "backward"))
    return sorted(found)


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


def _aliases(graph: Graph, numbers: dict[int, int]) -> dict[int, tuple[int, ...]]:
    """Map each call that uses written memory, once that has a view, to its viewers and writers."""
    base: dict[str, str] = {}
    sharing: dict[str, list[GraphNode]] = defaultdict(list)  # by base
    viewed: set[str] = set()
    uses: dict[int, set[str]] = {}  # by call, the bases that had a view by then
    for node in (each for each in graph.nodes if each.kind == "call"):
        if shared := _shared_inputs(node):
            base[node.name] = base.get(shared[0], shared[0])
            sharing[base[node.name]].append(node)
            if not _writes(node) or "setitem" in node.op:
                viewed.add(base[node.name])
        uses[numbers[node.id]] = {base.get(each, each) for each in node.inputs} & viewed
    written = {name for name, nodes in sharing.items() if any(map(_writes, nodes))}
    return {
        call: tuple(sorted({numbers[e.id] for name in bases & written for e in sharing[name]}))
        for call, bases in uses.items()
    }
