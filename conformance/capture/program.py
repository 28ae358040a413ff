"""A graph frozen at one moment, which can still be run node by node after passes change it."""

import operator
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from types import FunctionType
from typing import Any

from msgspec.structs import replace
from torch import fx
from torch.export import ExportedProgram, ExportGraphSignature

from conformance.capture.lineage.descent import Ancestry
from conformance.capture.lineage.observer import current
from conformance.capture.metadata import read_node, read_surroundings
from conformance.capture.nested_graphs import body_of, modules_with_graphs
from conformance.data.trace import Frame, GraphNode, Role, SourceKey
from conformance.judge.field import val_in
from conformance.torch_internals.hooks import own_work
from conformance.torch_internals.names import internals
from conformance.torch_internals.symbols import Symbolic, symbolic_parts


@dataclass(frozen=True)
class Instruction:
    """A node's call, as it was when the graph was frozen."""

    node: fx.Node
    name: str
    kind: str
    target: Any
    args: Any  # immutable, so later edits of the node do not reach them
    kwargs: Any
    inputs: dict[str, fx.Node]  # by name
    symbolic: list[Symbolic]  # the parts of its `val` that are

    @property
    def is_plain_call(self) -> bool:
        """Whether it calls a function or a method, and no module or subgraph."""
        is_higher_order = isinstance(self.target, internals.HigherOrderOperator)
        return self.kind in ("call_function", "call_method") and not is_higher_order


class Program:
    """A frozen graph: its nodes as plain data, and the instructions to run it.

    Later passes mutate graphs and share their `meta` dicts, so all is copied out at once.
    """

    @own_work("freezing a graph")
    def __init__(
        self,
        module: fx.GraphModule,
        role: Role = "forward",
        *,
        source_key: SourceKey = "source_fn_stack",
        nested_frame: bool = False,
        callers: tuple[Frame, ...] = (),
        inference: bool = False,
        with_callees: bool = True,
        exported: ExportedProgram | None = None,
        cell: str = "",
        is_half: bool = False,
    ) -> None:
        ancestry = Ancestry(cell, source_key, role, inference, is_half, nested_frame)
        self.module = module
        self.role = role
        self.source_key = source_key
        self.nested_frame = nested_frame
        self.callers = callers
        self.inference = inference
        self.instructions = list(map(_make_instruction, module.graph.nodes))
        self.nodes = list(_freeze_nodes(module, ancestry, exported))
        self.by_name = {node.name: node for node in self.nodes}
        self.attributes = {
            instruction.target: operator.attrgetter(instruction.target)(module)
            for instruction in self.instructions
            if instruction.kind == "get_attr"
        }
        alike = partial(Program, callers=callers, **vars(ancestry))
        self.subprograms: dict[str, Program] = {
            target: alike(body)
            for target, value in self.attributes.items()
            if (body := body_of(value)) is not None
        }
        # The graphs behind its `call_module` nodes, at any depth.
        called = modules_with_graphs(module)[1:] if with_callees else []
        self.callees: list[Program] = [alike(callee, with_callees=False) for callee in called]
        self.nested_calls = {node.name for node in self.nodes if node.calls_graph}
        last_user = {
            used: instruction.node
            for instruction in self.instructions
            for used in instruction.node.all_input_nodes
        }
        self.last_uses: dict[fx.Node, list[fx.Node]] = defaultdict(list)
        for used, user in last_user.items():
            self.last_uses[user].append(used)

    @property
    def input_names(self) -> list[str]:
        return [node.name for node in self.nodes if node.kind == "input"]

    @cached_property
    def lacks_lineage(self) -> bool:
        """Whether most of its calls have no parent, as in a first or a loaded graph."""
        calls = [node for node in self.nodes if node.kind == "call" and not node.calls_graph]
        return 2 * sum(not node.parents for node in calls) > len(calls)


def _make_instruction(node: fx.Node) -> Instruction:
    inputs = {source.name: source for source in node.all_input_nodes}
    symbolic = symbolic_parts(val_in(node.meta))
    return Instruction(
        node, node.name, node.op, node.target, node.args, node.kwargs, inputs, symbolic
    )


def _freeze_nodes(
    module: fx.GraphModule, ancestry: Ancestry, exported: ExportedProgram | None
) -> Iterator[GraphNode]:
    descent, sources = current().descent, current().sources
    descent.assign_parents(module.graph, force=True)
    named = {node: sources.of(node) for node in module.graph.nodes}  # before any gets a new id
    specs = _assign_specs(module.graph, exported.graph_signature) if exported else {}
    for node in module.graph.nodes:
        number, past = descent.freeze(node, ancestry)
        if not past.parents:
            sources.note_first(node, number)
        read = read_node(node, module, ancestry.source_key, specs.get(node), exported)
        is_opaque = node.op == "call_module" or isinstance(node.target, FunctionType | partial)
        yield replace(
            read,
            calls_graph=read.calls_graph or (past.called_graph and is_opaque),
            meta=read.meta | read_surroundings(node, module, past.derived),
            id=number,
            parents=tuple(sorted(past.parents, key=lambda parent: (parent.id, parent.phase))),
            derived=past.derived,
            beside=tuple(sorted(past.beside)),
            authors=past.authors,
            decomposed_from=tuple(sorted(past.decomposed_from)),
            stands_in_for=tuple(sorted(past.stands_in_for)),
            named_sources=named[node],
        )


def _assign_specs(graph: fx.Graph, signature: ExportGraphSignature) -> dict[fx.Node, list[Any]]:
    """Hand out a signature's entries by position. The last input gets any that are left over."""
    inputs, specs = graph.find_nodes(op="placeholder"), signature.input_specs
    by_node = {node: specs[index : index + 1] for index, node in enumerate(inputs)}
    for node in inputs[-1:]:
        by_node[node] += specs[len(inputs) :]
    return by_node | {graph.output_node(): signature.output_specs}
