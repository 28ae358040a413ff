"""Running programs node by node, for what each node really computes."""

import linecache
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace
from torch import fx

from conformance.capture.nested_graphs import running_instead
from conformance.capture.program import Instruction, Program
from conformance.capture.real_values import RealValues
from conformance.capture.streams import Stream
from conformance.data.ops import short_name
from conformance.data.trace import Event, Graph, GraphNode, Stage, Values
from conformance.eager.instance import preserving_rng_state
from conformance.torch_internals.control_flow import ONLY_PLAIN, PLAIN_FORMS
from conformance.torch_internals.distributed import wait_for_collective
from conformance.torch_internals.hooks import own_work
from conformance.torch_internals.names import internals
from conformance.torch_internals.op_names import function_name
from conformance.torch_internals.symbols import Bindings


class Recorder:
    """Runs programs, and keeps a fingerprint of what each of their nodes computed."""

    def __init__(self) -> None:
        self.programs: dict[Program, None] = {}
        self.identities: Mapping[int, tuple[str, ...]] = {}
        self.stand_ins: Mapping[int, Any] = {}  # for the graphs' attributes, by `id`
        self._runs: dict[tuple[Program, str], dict[Values, None]] = defaultdict(dict)
        self._holds: dict[tuple[Program, str], tuple[str, ...]] = {}
        self._several: set[tuple[Program, str]] = set()  # the nodes that gave several results
        self._stream = Stream()
        self._real = RealValues()

    def add(self, program: Program) -> None:
        self.programs |= dict.fromkeys([program, *program.callees])

    def running(self, programs: Sequence[Program]) -> AbstractContextManager[None]:
        """Record every call of these programs' modules in this context."""
        return running_instead({program.module: partial(self.run, program) for program in programs})

    def run(self, program: Program, args: Sequence[Any]) -> Any:
        """Run on the graph's own flat inputs, and return what its output node holds."""
        self.add(program)
        for name, arg in zip(program.input_names, args, strict=False):
            self._holds.setdefault((program, name), self.identities.get(id(arg), ()))
        with self.running(program.callees):
            return self._interpret(program, *args)

    def _interpret(self, program: Program, *args: Any) -> Any:
        values: dict[fx.Node, Any] = {}
        inputs = iter(args)
        bindings = _bindings(program, args)
        for instruction in program.instructions:
            if instruction.kind == "placeholder":
                result = next(inputs, *instruction.args)
            else:
                call_args, kwargs = fx.node.map_arg(
                    (instruction.args, instruction.kwargs), values.__getitem__
                )
                result = self._perform(program, instruction, call_args, kwargs)
            self._note(program, instruction, result, values, bindings)
            values[instruction.node] = result
            for used in program.last_uses.get(instruction.node, ()):
                del values[used]
        return result

    def _note(
        self,
        program: Program,
        instruction: Instruction,
        result: Any,
        values: Mapping[fx.Node, Any],
        bindings: Bindings,
    ) -> None:
        with own_work("looking at a node's result"):
            self._runs[program, instruction.name][self._stream.fingerprints(result)] = None
            self._real.note(program, instruction, result, values, bindings)
        if isinstance(result, list | tuple):
            self._several.add((program, instruction.name))

    def _evaluate(self, program: Program, instruction: Instruction, args: Any, kwargs: Any) -> Any:
        """Run one node, as an interpreter would."""
        if instruction.kind == "output":
            return args[0]
        if instruction.kind == "get_attr":
            attribute = program.attributes[instruction.target]
            return self.stand_ins.get(id(attribute), attribute)
        if instruction.kind == "call_method":
            return getattr(args[0], instruction.target)(*args[1:], **kwargs)
        if instruction.kind == "call_module":
            return program.module.get_submodule(instruction.target)(*args, **kwargs)
        result = instruction.target(*args, **kwargs)
        wait_for_collective(function_name(instruction.target), result)
        return result

    def _perform(self, program: Program, instruction: Instruction, args: Any, kwargs: Any) -> Any:
        """Run one node, and record its subgraphs, and its ATen ops if the graph has no lineage."""
        is_higher_order = isinstance(instruction.target, internals.HigherOrderOperator)
        if is_higher_order and instruction.target.name() in PLAIN_FORMS:
            return self._higher_order(program, instruction, args, kwargs)
        evaluate = partial(self._evaluate, program, instruction, args, kwargs)
        is_op = instruction.kind.startswith("call") and instruction.name not in program.nested_calls
        if not (program.lacks_lineage and is_op):
            return evaluate()
        return self._stream.record(program, instruction, evaluate, _bodies(program, instruction))

    def _higher_order(
        self, program: Program, instruction: Instruction, args: Any, kwargs: Any
    ) -> Any:
        """Run a higher-order op, after its plain form has run on copies to record its subgraphs."""
        name = instruction.target.name()
        if program.lacks_lineage:
            self._stream.mark(program, instruction)
        if name in ONLY_PLAIN:
            return PLAIN_FORMS[name](*self._with_bodies(program, args))
        copies = internals.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), args)
        # The op itself runs next, and reports any real error.
        with suppress(Exception), preserving_rng_state(), torch.no_grad():
            PLAIN_FORMS[name](*self._with_bodies(program, copies), **kwargs)
        if name == "autograd_function_apply":  # only autograd can run this body
            args = (args[0], _as_graph(args[1], self._with_bodies(program, args)[1]), *args[2:])
        return self._evaluate(program, instruction, args, kwargs)

    def _with_bodies(self, program: Program, args: Sequence[Any]) -> list[Any]:
        """Return the arguments, with each subgraph as a function that records while it runs."""
        bodies = {id(program.attributes[name]): sub for name, sub in program.subprograms.items()}
        return [partial(self._interpret, bodies[id(a)]) if id(a) in bodies else a for a in args]

    def graph_names(self) -> dict[Program, str]:
        """Name each program by its role and its turn, as in "forward #2"."""
        counts: dict[str, int] = defaultdict(int)
        names = {}
        for program in self.programs:
            counts[program.role] += 1
            count = counts[program.role]
            names[program] = program.role if count == 1 else f"{program.role} #{count}"
        return names

    def graphs(self) -> tuple[Graph, ...]:
        return tuple(graph for _, graph in self._every_graph())

    def recorded(self) -> tuple[tuple[Graph, ...], tuple[Event, ...]]:
        """Return the graphs, and the stream of ops of those that have no lineage."""
        graphs = list(self._every_graph())
        names = {program: graph.name for program, graph in graphs}
        return tuple(graph for _, graph in graphs), self._stream.events(names)

    def _every_graph(self) -> Iterator[tuple[Program, Graph]]:
        for program, name in self.graph_names().items():
            yield from self._graphs(program, name, ())

    def _graphs(
        self, program: Program, name: str, within: tuple[str, ...]
    ) -> Iterator[tuple[Program, Graph]]:
        bodies = _subgraph_names(program, name)
        nodes = tuple(self._with_facts(program, node, bodies.get) for node in program.nodes)
        yield (
            program,
            Graph(
                name,
                program.role,
                nodes,
                within,
                program.nested_frame,
                program.callers,
                inference=program.inference,
            ),
        )
        for target, sub in program.subprograms.items():
            body = next((bodies[n.name] for n in nodes if _is_attribute(n, target)), None)
            callers = (n.op for n in nodes if n.kind == "call" and body in n.subgraphs)
            if body is not None:
                yield from self._graphs(sub, body, (*within, short_name(next(callers, "unused"))))

    def _with_facts(
        self, program: Program, node: GraphNode, body_of: Callable[[str], str | None]
    ) -> GraphNode:
        """Add to a node what its runs have shown, and the names of its subgraphs."""
        named = [node.name] if node.kind == "attribute" else node.inputs
        indexes = node.op == "operator.getitem" and bool(node.inputs)
        return replace(
            self._real.added_to(program, node),
            unpacks=node.unpacks or (indexes and (program, node.inputs[0]) in self._several),
            runs=tuple(self._runs.get((program, node.name), ())),
            holds=self._holds.get((program, node.name), ()),
            subgraphs=tuple(filter(None, map(body_of, named))),
        )


def read_traced_files(stage: Stage) -> dict[str, str]:
    """Return the text of each file in which a node of the stage has its line."""
    files = sorted({node.frame.file for _, node in stage.nodes() if node.frame})
    return {file: "".join(linecache.getlines(file)) for file in files}


class DryRun(Recorder):
    """Runs programs only for their results."""

    def _note(self, *_: Any, **__: Any) -> None:
        pass


@own_work("binding a graph's symbols")
def _bindings(program: Program, args: Sequence[Any]) -> Bindings:
    inputs = (
        instruction.symbolic
        for instruction in program.instructions
        if instruction.kind == "placeholder"
    )
    return Bindings(list(zip(inputs, args, strict=False)))


def _bodies(program: Program, instruction: Instruction) -> list[Program]:
    inputs: list[fx.Node] = []
    fx.node.map_arg((instruction.args, instruction.kwargs), inputs.append)
    targets = (node.target for node in inputs if node.op == "get_attr")
    return [program.subprograms[target] for target in targets if target in program.subprograms]


def _as_graph(like: fx.GraphModule, function: Callable[..., Any]) -> fx.GraphModule:
    """Make a graph with the inputs of `like` that only calls `function`."""

    def body(*args: Any) -> Any:
        return function(*args)

    graph = fx.Graph()
    inputs = [graph.placeholder(node.name) for node in like.graph.find_nodes(op="placeholder")]
    graph.output(graph.call_function(body, tuple(inputs)))
    return fx.GraphModule({}, graph)


def _is_attribute(node: GraphNode, target: str) -> bool:
    return node.kind == "attribute" and node.target == target


def _subgraph_names(program: Program, parent: str) -> dict[str, str]:
    """Name the subgraph behind each `get_attr` node, numbered in order of appearance."""
    numbers = {target: number for number, target in enumerate(program.subprograms, 1)}
    return {
        node.name: f"{parent} > subgraph #{numbers[node.target]}"
        for node in program.nodes
        if node.kind == "attribute" and node.target in numbers
    }
