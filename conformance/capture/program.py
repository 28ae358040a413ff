"""A graph frozen at one moment, which can still be run node by node after passes change it."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace
from torch import fx
from torch.utils import _pytree as pytree

from conformance.capture.control_flow import PLAIN_FORMS
from conformance.capture.distributed import wait_for_collective
from conformance.capture.fingerprint import fingerprints
from conformance.capture.metadata import SourceKey, function_name, read_node
from conformance.data.ops import short_name
from conformance.data.trace import Graph, GraphNode, Role, Values


@dataclass(frozen=True)
class _Instruction:
    node: fx.Node
    kind: str
    target: Any
    args: Any  # immutable, so later edits of the node do not reach them
    kwargs: Any


class Program:
    """Later passes mutate graphs and share their `meta` dicts, so all is copied out at once."""

    def __init__(
        self,
        module: fx.GraphModule,
        role: Role = "forward",
        *,
        source_key: SourceKey = "source_fn_stack",
        nested_frame: bool = False,
    ) -> None:
        self.module = module
        self.role = role
        self.nested_frame = nested_frame
        self.instructions = [
            _Instruction(node, node.op, node.target, node.args, node.kwargs)
            for node in module.graph.nodes
        ]
        self.nodes = [read_node(node, module, source_key) for node in module.graph.nodes]
        self.attributes = {
            each.target: operator.attrgetter(each.target)(module)
            for each in self.instructions
            if each.kind == "get_attr"
        }
        self.subprograms = {
            target: Program(value, role, source_key=source_key, nested_frame=nested_frame)
            for target, value in self.attributes.items()
            if isinstance(value, fx.GraphModule)
        }
        last_user = {
            used: each.node for each in self.instructions for used in each.node.all_input_nodes
        }
        self.last_uses: dict[fx.Node, list[fx.Node]] = defaultdict(list)
        for used, user in last_user.items():
            self.last_uses[user].append(used)

    @property
    def input_names(self) -> list[str]:
        return [node.name for node in self.nodes if node.kind == "input"]


class Recorder:
    """Runs programs, and keeps a fingerprint of what each of their nodes computed."""

    def __init__(self) -> None:
        self.programs: dict[Program, None] = {}
        self.identities: Mapping[int, tuple[str, ...]] = {}
        self._runs: dict[tuple[Program, str], dict[Values, None]] = defaultdict(dict)
        self._holds: dict[tuple[Program, str], tuple[str, ...]] = {}

    def add(self, program: Program) -> None:
        self.programs[program] = None

    def run(self, program: Program, args: Sequence[Any]) -> Any:
        """Run on the graph's own flat inputs, and return what its output node holds."""
        self.add(program)
        for name, arg in zip(program.input_names, args, strict=False):
            self._holds.setdefault((program, name), self.identities.get(id(arg), ()))
        return self._interpret(program, *args)

    def _interpret(self, program: Program, *args: Any) -> Any:
        values: dict[fx.Node, Any] = {}
        inputs = iter(args)
        for each in program.instructions:
            if each.kind == "placeholder":
                result = next(inputs, *each.args)
            else:
                call_args, kwargs = fx.node.map_arg((each.args, each.kwargs), values.__getitem__)
                result = self._evaluate(program, each, call_args, kwargs)
            self._note(program, each.node, result)
            values[each.node] = result
            for used in program.last_uses.get(each.node, ()):
                del values[used]
        return result

    def _note(self, program: Program, node: fx.Node, result: Any) -> None:
        self._runs[program, node.name][fingerprints(result)] = None

    def _evaluate(self, program: Program, each: _Instruction, args: Any, kwargs: Any) -> Any:
        if each.kind == "output":
            return args[0]
        if each.kind == "get_attr":
            return program.attributes[each.target]
        if each.kind == "call_method":
            return getattr(args[0], each.target)(*args[1:], **kwargs)
        if each.kind == "call_module":
            return program.module.get_submodule(each.target)(*args, **kwargs)
        if isinstance(each.target, torch._ops.HigherOrderOperator):
            if each.target.name() == "invoke_subgraph":  # its autograd kernel only works on fakes
                return PLAIN_FORMS["invoke_subgraph"](*self._with_bodies(program, args))
            self._look_inside(program, each.target.name(), args, kwargs)
        result = each.target(*args, **kwargs)
        wait_for_collective(function_name(each.target), result)
        return result

    def _look_inside(self, program: Program, op: str, args: Any, kwargs: Any) -> None:
        """Run a higher-order op's plain form on copies, for the values inside its subgraphs."""
        if op not in PLAIN_FORMS:
            return
        copies = pytree.tree_map_only(torch.Tensor, lambda each: each.detach().clone(), args)
        devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        # The op itself runs next and reports any real error. Nodes left without values here
        # are judged by their lines, and counted as such.
        with suppress(Exception), torch.random.fork_rng(devices), torch.no_grad():
            PLAIN_FORMS[op](*self._with_bodies(program, copies), **kwargs)

    def _with_bodies(self, program: Program, args: Sequence[Any]) -> list[Any]:
        """The arguments, with each subgraph as a function that records while it runs."""
        bodies = {id(program.attributes[name]): sub for name, sub in program.subprograms.items()}
        return [partial(self._interpret, bodies[id(a)]) if id(a) in bodies else a for a in args]

    def graph_names(self) -> dict[Program, str]:
        counts: dict[str, int] = defaultdict(int)
        names = {}
        for program in self.programs:
            counts[program.role] += 1
            count = counts[program.role]
            names[program] = program.role if count == 1 else f"{program.role} #{count}"
        return names

    def graphs(self) -> tuple[Graph, ...]:
        names = self.graph_names()
        return tuple(graph for each in names for graph in self._graphs(each, names[each], ()))

    def _graphs(self, program: Program, name: str, within: tuple[str, ...]) -> Iterator[Graph]:
        bodies = _subgraph_names(program, name)
        nodes = tuple(self._with_facts(program, node, bodies.get) for node in program.nodes)
        yield Graph(name, program.role, nodes, within, program.nested_frame)
        for target, sub in program.subprograms.items():
            body = next((bodies[n.name] for n in nodes if _is_attribute(n, target)), None)
            callers = (n.op for n in nodes if n.kind == "call" and body in n.subgraphs)
            if body is not None:
                yield from self._graphs(sub, body, (*within, short_name(next(callers, "unused"))))

    def _with_facts(
        self, program: Program, node: GraphNode, body_of: Callable[[str], str | None]
    ) -> GraphNode:
        named = [node.name] if node.kind == "attribute" else node.inputs
        return replace(
            node,
            runs=tuple(self._runs.get((program, node.name), ())),
            holds=self._holds.get((program, node.name), ()),
            subgraphs=tuple(filter(None, map(body_of, named))),
        )


class DryRun(Recorder):
    """Runs programs only for their results."""

    def _note(self, program: Program, node: fx.Node, result: Any) -> None:
        pass


def _is_attribute(node: GraphNode, target: str) -> bool:
    return node.kind == "attribute" and node.target == target


def _subgraph_names(program: Program, parent: str) -> dict[str, str]:
    """A name for the subgraph behind each `get_attr` node, numbered in order of appearance."""
    numbers = {target: number for number, target in enumerate(program.subprograms, 1)}
    return {
        node.name: f"{parent} > subgraph #{numbers[node.target]}"
        for node in program.nodes
        if node.kind == "attribute" and node.target in numbers
    }
