"""Calling what a flow has yielded with the model's inputs, whatever convention it has by now."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from conformance.capture.flows.artifacts import Piece
from conformance.capture.flows.stand_ins import StandIns, using_stand_ins
from conformance.capture.nested_graphs import (
    has_graph,
    signature_of,
    with_plain_containers,
)
from conformance.capture.program import Program
from conformance.capture.recorder import Recorder
from conformance.capture.wrapping import leaves_of, lifted_input
from conformance.data.trace import GraphNode
from conformance.eager.instance import Instance
from conformance.torch_internals.names import internals
from conformance.torch_internals.tensors import tensor_type


@dataclass(frozen=True)
class Leaf:
    """One of the model's flat inputs."""

    index: int


@dataclass(frozen=True)
class Own:
    """A weight or a constant that the graph takes as an input."""

    value: Any
    name: str = ""


Feed = Leaf | Own


@dataclass(frozen=True)
class Convention:
    """How one piece is called with the model's inputs."""

    piece: Piece
    feeds: Sequence[Feed] | None  # for its graph's inputs; None if it is called as the model is

    @contextmanager
    def prepared(self, recorder: Recorder, stand_ins: StandIns) -> Iterator[None]:
        """Make the piece use stand-ins for its tensors, and record its graphs, in this context."""
        thing = self.piece.thing
        with ExitStack() as stack:
            for module in dict.fromkeys(
                [thing, *(program.module for program in self.piece.programs)]
            ):
                if isinstance(module, torch.nn.Module):
                    stack.enter_context(using_stand_ins(module, stand_ins))
            recorder.stand_ins = stand_ins.tensors
            stack.enter_context(recorder.running(self.piece.programs))
            yield

    def call(self, recorder: Recorder, stand_ins: StandIns, instance: Instance) -> Any:
        """Run its graphs node by node."""
        values = self._values(stand_ins, instance)
        recorder.identities = instance.identities() | stand_ins.names
        if values is None:
            return self.piece.thing(*instance.args, **instance.kwargs)
        return with_plain_containers(recorder.run(self.piece.programs[0], values))

    def call_as_module(self, stand_ins: StandIns, instance: Instance) -> Any:
        """Call it as its user would. An exported program is called through its `module()`."""
        module = self.piece.thing
        args, kwargs = self._arguments(stand_ins, instance)
        if isinstance(module, ExportedProgram):
            module = module.module()
        with using_stand_ins(module, stand_ins):
            return module(*args, **kwargs)

    def _arguments(self, stand_ins: StandIns, instance: Instance) -> Any:
        if self.feeds is None:
            return instance.args, instance.kwargs
        if not isinstance(self.piece.thing, ExportedProgram):
            values = self._values(stand_ins, instance)
            packed = getattr(internals.codegen(self.piece.thing.graph), "pytree_info", None)
            return (packed.in_spec.unflatten(values) if packed else values), {}
        flat = leaves_of(instance)
        taken = [flat[feed.index] for feed in self.feeds if isinstance(feed, Leaf)]
        return self.piece.thing.call_spec.in_spec.unflatten(taken)

    def _values(self, stand_ins: StandIns, instance: Instance) -> list[Any] | None:
        if self.feeds is None:
            return None
        flat = leaves_of(instance)
        return [
            flat[feed.index] if isinstance(feed, Leaf) else stand_ins.of(feed.value, feed.name)
            for feed in self.feeds
        ]

    def takes_other_inputs(self, instance: Instance) -> bool:
        """Whether an input's `val` fits none of the model's, as after a change of dtype."""
        given = {str(tensor_type(tensor)) for tensor in instance.inputs().values()}
        inputs = _inputs(self.piece.programs[0])
        feeds = self.feeds or [Leaf(0)] * len(inputs)
        taken = (n for n, feed in zip(inputs, feeds, strict=True) if isinstance(feed, Leaf))
        types = (type_ for node in taken for type_ in node.val or () if type_)
        static = (
            type_ for type_ in types if not any(isinstance(size, str) for size in type_.shape)
        )
        return any(str(type_) not in given for type_ in static)


class Conventions:
    """Works out how to call each piece, from what the inputs of earlier graphs were fed."""

    def __init__(self, given: Instance) -> None:
        self._given = given
        self._fed: dict[int, Feed] = {}
        self._traced_with: dict[fx.Node, Feed] = {}

    def of(self, piece: Piece, *, alone: bool) -> Convention | None:
        """Return how to call a piece, or None if nothing says so.

        Unless it is `alone` in its stage, it may be any part of the model, and only lineage can
        tell.
        """
        thing, program = piece.thing, piece.programs[0]
        if isinstance(thing, ExportedProgram):
            feeds = self._of_program(thing, program, alone)
        elif not isinstance(thing, torch.nn.Module):
            return None
        else:
            feeds = self._by_lineage(_inputs(program)) if _is_flat(thing) else None
            if feeds is None and alone and self._binds(thing):
                if has_graph(thing):
                    self.remember(program, self._by_position(_inputs(program)) or ())
                return Convention(piece, None)
            if feeds is None and has_graph(thing):
                feeds = self._as_traced(program) or self._by_lineage(_inputs(program)) or None
            if feeds is None and alone and _is_flat(thing):
                feeds = self._by_position(_inputs(program), self._state())
        self.remember(program, feeds or ())
        return None if feeds is None else Convention(piece, feeds)

    def remember(self, program: Program, feeds: Sequence[Feed]) -> None:
        """Note what a graph's inputs are fed, for the inputs that descend from them."""
        self._fed |= {node.id: feed for node, feed in zip(_inputs(program), feeds, strict=False)}

    def remember_inputs(self, graph: fx.Graph, feeds: Sequence[Feed]) -> None:
        """Note what a graph was traced with, if that includes an input of the model."""
        inputs = graph.find_nodes(op="placeholder")
        if len(inputs) == len(feeds) and any(isinstance(feed, Leaf) for feed in feeds):
            self._traced_with |= zip(inputs, feeds, strict=True)

    def _as_traced(self, program: Program) -> list[Feed]:
        inputs = [
            instruction.node
            for instruction in program.instructions
            if instruction.kind == "placeholder"
        ]
        is_known = all(node in self._traced_with for node in inputs)
        return [self._traced_with[node] for node in inputs] if is_known else []

    def feeds_for(self, values: Sequence[Any]) -> list[Feed]:
        """Return a feed for each value: a `Leaf` if it is a tensor that the flow was given."""
        flat = enumerate(leaves_of(self._given))
        leaves = {id(leaf): Leaf(i) for i, leaf in flat if isinstance(leaf, torch.Tensor)}
        return [leaves.get(id(value)) or Own(value) for value in values]

    def _of_program(
        self, exported: ExportedProgram, program: Program, alone: bool
    ) -> list[Feed] | None:
        specs = exported.graph_signature.input_specs
        pairs = zip(_inputs(program), specs, strict=False)
        users = [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]
        taken = self._by_lineage(users)
        if taken is None and alone:
            taken = self._by_position(users)
        if taken is None:
            return None
        rest = iter(taken)
        return [
            next(rest)
            if spec.kind == InputKind.USER_INPUT
            else Own(lifted_input(exported, spec), _state_name(spec))
            for spec in specs
        ]

    def _by_lineage(self, inputs: list[GraphNode]) -> list[Feed] | None:
        """Feed each input as its parent was fed. None unless that is known for all."""
        fed = [next(filter(None, (self._fed.get(p.id) for p in n.parents)), None) for n in inputs]
        return [feed for feed in fed if feed] if all(fed) else None

    def _by_position(
        self, inputs: list[GraphNode], state: Sequence[Feed] = ()
    ) -> list[Feed] | None:
        """Feed the model's flat inputs, after its state if the graph has that many inputs."""
        flat: list[Feed] = [Leaf(index) for index in range(len(leaves_of(self._given)))]
        return next(
            (candidate for candidate in (flat, [*state, *flat]) if len(candidate) == len(inputs)),
            None,
        )

    def _state(self) -> list[Feed]:
        state = self._given.state().items()
        return [Own(tensor, name) for name, tensor in state if not name.startswith("attribute")]

    def _binds(self, module: torch.nn.Module) -> bool:
        try:
            signature_of(module).bind(*self._given.args, **self._given.kwargs)
        except TypeError:
            return False
        return True


def _inputs(program: Program) -> list[GraphNode]:
    return [node for node in program.nodes if node.kind == "input"]


def _is_flat(module: torch.nn.Module) -> bool:
    """Whether a call is no more than a run of its graph."""
    return (
        isinstance(module, fx.GraphModule)
        and type(internals.codegen(module.graph)) is fx.graph.CodeGen
    )


def _state_name(spec: Any) -> str:
    """Name a lifted input as `Instance.state` does. A token has no name."""
    if spec.kind == InputKind.TOKEN:
        return ""
    kinds = {InputKind.PARAMETER: "parameter", InputKind.BUFFER: "buffer"}
    return f"{kinds.get(spec.kind, 'attribute')} {spec.target}"
