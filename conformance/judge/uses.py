"""Joining the uses of a graph's descendants into stages.

A *use* is one frozen graph, under the name of what was done with it. Uses of one name share a
stage, as a forward and its backward do, unless one of them descends from the other.
"""

from collections.abc import Iterable, Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import count

from msgspec.structs import replace

from conformance.data.trace import Graph, KernelMap, Stage
from conformance.judge.field import StageKind
from conformance.judge.fields import all_fields, required_at, without


def join_uses(uses: Iterable[Stage], earlier: Sequence[Stage] = ()) -> list[Stage]:
    """Return the stages of these uses, each after those that it derives from."""
    stages = {stage.name: stage for stage in earlier}
    groups, sources = _group(uses, earlier)
    for name in TopologicalSorter(sources).static_order():
        if name in groups:
            parent = next((stages[s] for s in reversed(stages) if s in sources[name]), None)
            stages |= {stage.name: stage for stage in _join(name, groups[name], parent)}
    first, *later = stages.values()
    if first.is_truth:
        absent = _find_absent(first)
        later = [_without_fields(stage, absent) for stage in later]
    return [first, *later][len(earlier) :]


def _find_absent(first: Stage) -> set[str]:
    """Return the fields that the first graph's tracer did not write, and that no later one can."""
    calls = [node for _, node in first.nodes() if node.kind == "call"]
    fields = {name: all_fields()[name] for name in ("stack_trace", "module_stack", "source_fn")}
    return {name for name, field in fields.items() if not any(map(field.show, calls))}


def _without_fields(stage: Stage, absent: set[str]) -> Stage:
    return replace(stage, supplies=tuple(name for name in stage.supplies if name not in absent))


def _group(
    uses: Iterable[Stage], earlier: Sequence[Stage]
) -> tuple[dict[str, list[Stage]], dict[str, set[str]]]:
    """Return the uses by the name of their stage, and the stages that each one derives from."""
    groups: dict[str, list[Stage]] = {}
    sources: dict[str, set[str]] = {stage.name: set() for stage in earlier}
    stage_of = {node.id: stage.name for stage in earlier for _, node in stage.nodes()}
    for use in uses:
        parents = {parent.id for _, node in use.nodes() for parent in node.parents}
        # A graph that a backend has built from nothing follows what it was given.
        own = {stage_of[number] for number in parents & stage_of.keys()} or {*[*sources][-1:]}
        taken = {*_ancestors(own, sources), *(stage.name for stage in earlier)}
        if not use.supplies:  # its fields are those of its parent, so it needs the same one
            taken |= {name for name in groups if sources[name] != own}
        names = (use.name if turn == 1 else f"{use.name} #{turn}" for turn in count(1))
        name = next(name for name in names if name not in taken)
        groups.setdefault(name, []).append(use)
        sources.setdefault(name, set()).update(own)
        stage_of |= {node.id: name for _, node in use.nodes()}
    return groups, sources


def _ancestors(names: set[str], sources: dict[str, set[str]]) -> set[str]:
    found, pending = set(names), list(names)
    while pending:
        new = sources[pending.pop()] - found
        found |= new
        pending += new
    return found


def _join(name: str, uses: list[Stage], parent: Stage | None) -> Iterator[Stage]:
    """Yield the stage of these uses, and then one for their kernels if they have any."""
    graphs: list[Graph] = []
    kernels: list[KernelMap] = []
    for use in uses:
        renamed = _rename(use.graphs, graphs)
        kernels += (replace(kernel_map, graph=renamed[0].name) for kernel_map in use.kernels)
        graphs += renamed
    stage = replace(
        uses[0],
        name=name,
        parent=parent and parent.name,
        graphs=tuple(graphs),
        kernels=(),
        awaits_backward=any(use.awaits_backward for use in uses),
    )
    yield _with_required_fields(stage, uses, parent)
    if kernels:
        named = name.replace("post_grad", "kernels")
        is_required = not all(kernel_map.untracked for kernel_map in kernels)
        yield Stage(
            named,
            name,
            required_at(StageKind.KERNELS) if is_required else (),
            kernels=tuple(kernels),
        )


def _with_required_fields(stage: Stage, uses: list[Stage], parent: Stage | None) -> Stage:
    """Hold a stage to the fields of its maker, if that is torch, and else to its parent's."""
    required = tuple(name for name in stage.supplies if all(name in use.supplies for use in uses))
    required = required or (parent.supplies if parent else ())
    if parent and "autograd_pairing" in parent.supplies and "provenance" not in parent.supplies:
        required = without(required, "provenance")  # only the tracing of a graph writes it
    has_backward = any(graph.role != "forward" for graph in stage.graphs)
    if has_backward and any(node.source_key == "torch_fn" for _, node in stage.nodes()):
        # AOTAutograd pairs only Dynamo's field with the backward.
        required = without(required, "source_fn")
    if "autograd_pairing" in required or stage.repeats:
        return replace(stage, supplies=required)
    gained = {*required_at(StageKind.GAINED_IN_FLOW)}.difference(required)
    return replace(stage, supplies=required, gained=tuple(sorted(gained)))


def _rename(graphs: Sequence[Graph], before: Sequence[Graph]) -> list[Graph]:
    """Number a use's graphs on from those that its stage has already, as in "forward #2"."""
    roles = [graph.role for graph in before if not graph.within]
    names = {}
    for graph in graphs:
        if not graph.within:
            roles.append(graph.role)
            turn = roles.count(graph.role)
            names[graph.name] = graph.role if turn == 1 else f"{graph.role} #{turn}"

    def rename(name: str) -> str:
        outer, arrow, inner = name.partition(" > ")
        return names[outer] + arrow + inner

    def with_names(graph: Graph) -> Graph:
        nodes = (replace(n, subgraphs=tuple(map(rename, n.subgraphs))) for n in graph.nodes)
        return replace(graph, name=rename(graph.name), nodes=tuple(nodes))

    return list(map(with_names, graphs)) if before else list(graphs)
