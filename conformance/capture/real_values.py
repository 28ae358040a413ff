"""What a run shows about each node's `val`: its symbolic sizes, its memory, its meta function."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace
from torch import fx

from conformance.capture.lineage.meta_functions import run_on_fakes
from conformance.capture.program import Instruction, Program
from conformance.data.plain import leaves
from conformance.data.trace import Culprit, GraphNode, TensorType, WrongSize
from conformance.judge.tensor_types import is_same_shape, is_same_type
from conformance.torch_internals.symbols import Bindings
from conformance.torch_internals.tensors import declared_type, is_same_memory, storages_of

Key = tuple[Program, str]


@dataclass(frozen=True)
class _Mistyped:
    """A real tensor whose dtype, shape or device a meta function has got wrong."""

    tensor: Any
    declared: TensorType | None
    meta_function: Culprit


class RealValues:
    """Collects what the real values of nodes show, beyond their fingerprints."""

    def __init__(self) -> None:
        self._wrong_sizes: dict[Key, dict[WrongSize, None]] = defaultdict(dict)
        self._aliases: dict[Key, tuple[str, ...] | None] = {}
        self._meta_functions: dict[Key, Culprit | None] = {}
        self._mistyped: list[_Mistyped] = []

    def note(
        self,
        program: Program,
        instruction: Instruction,
        result: Any,
        values: Mapping[fx.Node, Any],
        bindings: Bindings,
    ) -> None:
        """Look at one node's result. `values` has those of its inputs."""
        key = program, instruction.name
        is_first = key not in self._aliases  # later runs may have other layouts than were traced
        if instruction.symbolic:
            wrong = bindings.wrong_sizes(instruction.symbolic, result)
            self._wrong_sizes[key] |= dict.fromkeys(e for e in wrong if is_first or not e.is_layout)
        if is_first:
            inputs = {name: values[node] for name, node in instruction.inputs.items()}
            self._aliases[key] = _aliased(result, inputs)
            self._meta_functions[key] = self._find_meta_function(
                program, instruction, result, values
            )

    def _find_meta_function(
        self, program: Program, call: Instruction, result: Any, values: Mapping[fx.Node, Any]
    ) -> Culprit | None:
        """Return the meta function that is the reason why a node's `val` is wrong, if one is."""
        declared = program.by_name[call.name].val or ()
        for known in self._mistyped:  # a getitem or a backward's input only hands such a tensor on
            if declared == (known.declared,) and is_same_memory(result, known.tensor):
                return known.meta_function
        if not (call.is_plain_call and self._is_wrong(program, call, result)):
            return None
        # Twice, as a second call gets its answer from the cache of fake results.
        tries = (_meta_function(program, call, result, values) for _ in range(2))
        if function := next(filter(None, tries), None):
            self._mistyped += (
                _Mistyped(tensor, type_, function)
                for tensor, type_ in zip(leaves(result), declared, strict=False)
                if not is_same_shape(type_, declared_type(tensor))
            )
        return function

    def _is_wrong(self, program: Program, instruction: Instruction, result: Any) -> bool:
        node, key = program.by_name[instruction.name], (program, instruction.name)
        claimed, real = node.meta.get("val_aliases", {}), self._aliases[key]
        return node.val is not None and (
            bool(self._wrong_sizes.get(key))
            or not _are_alike(node.val, _types(result))
            or (real is not None and any((name in real) != claimed[name] for name in claimed))
        )

    def added_to(self, program: Program, node: GraphNode) -> GraphNode:
        """Return the node with what its runs have shown."""
        key = program, node.name
        return replace(
            node,
            aliases=self._aliases.get(key, node.aliases),
            wrong_sizes=tuple(self._wrong_sizes.get(key, ())),
            meta_function=self._meta_functions.get(key),
        )


def _aliased(result: Any, inputs: Mapping[str, Any]) -> tuple[str, ...] | None:
    ours = storages_of(result)
    theirs = {name: storages_of(value) for name, value in inputs.items()}
    if ours is None or None in theirs.values():
        return None
    return tuple(name for name, storages in theirs.items() if storages and storages & ours)


def _meta_function(
    program: Program, instruction: Instruction, result: Any, values: Mapping[fx.Node, Any]
) -> Culprit | None:
    """Name the op's meta function, if it gives what the node's `val` claims, and that is wrong."""
    node, real = (
        program.by_name[instruction.name],
        {n: values[e] for n, e in instruction.inputs.items()},
    )
    ran = run_on_fakes(_call_of(instruction), [real])
    if ran is None:
        return None
    (fakes,), fake, function = ran
    aliases = _aliased(fake, fakes) or ()
    claimed = node.meta.get("val_aliases", {})
    is_claimed = _are_alike(node.val or (), _types(fake)) and all(
        (name in aliases) == claimed[name] for name in claimed
    )
    is_right = _are_alike(_types(fake), _types(result)) and aliases == _aliased(result, real)
    return function if is_claimed and not is_right else None


def _call_of(instruction: Instruction) -> Callable[[Mapping[str, Any]], Any]:
    names = {node: name for name, node in instruction.inputs.items()}

    def call(inputs: Mapping[str, Any]) -> Any:
        args, kwargs = fx.node.map_arg(
            (instruction.args, instruction.kwargs), lambda node: inputs[names[node]]
        )
        if instruction.kind == "call_method":
            return getattr(args[0], instruction.target)(*args[1:], **kwargs)
        return instruction.target(*args, **kwargs)

    return call


def _types(result: Any) -> list[TensorType | None]:
    return [declared_type(leaf) for leaf in leaves(result)]


def _are_alike(declared: Sequence[TensorType | None], real: Sequence[TensorType | None]) -> bool:
    return len(declared) == len(real) and all(map(is_same_type, declared, real))
