"""Faults in metadata, each as a function that gives one node a damaged copy of its `meta`."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.traceback import NodeSource, NodeSourceAction

Meta = dict[str, Any]
# From a node, every call node's true metadata and a source of randomness; None if not applicable.
Damage = Callable[[fx.Node, dict[fx.Node, Meta], random.Random], Meta | None]

_LAST_LINE = re.compile(r"line (\d+)(?!.*line \d+, in)", re.DOTALL)


@dataclass(frozen=True)
class Planted:
    family: str
    name: str
    damage: Damage
    checks: tuple[str, ...] = ()  # one of which has to catch it; any will do if there are none


def _drop(*keys: str) -> Damage:
    def damage(node: fx.Node, true: dict[fx.Node, Meta], _: random.Random) -> Meta | None:
        return {key: value for key, value in true[node].items() if key not in keys}

    return damage


def _alter(change: Callable[[Any], Any], *keys: str) -> Damage:
    def damage(node: fx.Node, true: dict[fx.Node, Meta], _: random.Random) -> Meta | None:
        return true[node] | {key: change(true[node][key]) for key in keys if true[node].get(key)}

    return damage


def _retyped(custom: dict[str, Any]) -> dict[str, Any]:
    """Change the type of each value, keeping it equal where possible, as 1.0 is to 1."""
    return {k: float(v) if isinstance(v, int) else f"{v}!" for k, v in custom.items()}


def _without_last_key(custom: dict[str, Any]) -> dict[str, Any]:
    return dict(list(custom.items())[:-1])


def _first_line(stack_trace: str) -> str:
    return _LAST_LINE.sub("line 1", stack_trace)


def _renamed_module(stack: dict[str, tuple[str, Any]]) -> dict[str, tuple[str, Any]]:
    key, (path, kind) = list(stack.items())[-1]
    return stack | {key: (f"{path}.other", kind)}


def _other_function(stack: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    return [*stack[:-1], ("erfinv", torch.erfinv)]


def _other_tag(tag: str) -> str:
    return "is_forward" if "backward" in tag else "is_backward"


def _other_dtype(value: Any) -> Any:
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda t: t.to(torch.int16), value)


def _alter_value(node: fx.Node, true: dict[fx.Node, Meta], _: random.Random) -> Meta | None:
    return true[node] | {"val": _other_dtype(true[node].get("val"))}


def _alter_seq_nr(node: fx.Node, true: dict[fx.Node, Meta], rng: random.Random) -> Meta | None:
    """Pair a backward node with the forward op of another line."""
    meta = true[node]
    if meta.get("partitioner_tag") != "is_backward" or meta.get("is_gradient_acc"):
        return None
    others = [
        other["seq_nr"]
        for other in true.values()
        if other.get("fwd_source_fn_stack") and other["stack_trace"] != meta["stack_trace"]
    ]
    return meta | {"seq_nr": rng.choice(others)} if others else None


def _alter_provenance(node: fx.Node, true: dict[fx.Node, Meta], _: random.Random) -> Meta | None:
    """Make the node's `from_node` lead to the graph's input."""
    if not true[node].get("from_node"):
        return None
    source = NodeSource(next(iter(node.graph.nodes)), "planted", NodeSourceAction.CREATE)
    source.from_node = []
    return true[node] | {"from_node": [source]}


def _leak(node: fx.Node, true: dict[fx.Node, Meta], rng: random.Random) -> Meta | None:
    """Add the keys of a real region that this node is outside of."""
    own = true[node].get("custom", {})
    others = [
        other["custom"] for other in true.values() if other.get("custom", {}).keys() - own.keys()
    ]
    return true[node] | {"custom": rng.choice(others) | own} if others else None


def _take_over(node: fx.Node, donor: fx.Node, true: dict[fx.Node, Meta]) -> Meta:
    """Return the donor's metadata with the node's own value, whose shape would betray a swap."""
    kept = ("val", "tensor_meta")
    taken = {key: value for key, value in true[donor].items() if key not in kept}
    return taken | {key: true[node][key] for key in kept if key in true[node]}


def _swap_random(node: fx.Node, true: dict[fx.Node, Meta], rng: random.Random) -> Meta | None:
    return _take_over(node, rng.choice(list(true)), true)


def _swap_with(neighbours: Callable[[fx.Node], Any]) -> Damage:
    def damage(node: fx.Node, true: dict[fx.Node, Meta], rng: random.Random) -> Meta | None:
        calls = [other for other in neighbours(node) if other in true]
        return _take_over(node, rng.choice(calls), true) if calls else None

    return damage


_MODULES = ("nn_module_stack", "fwd_nn_module_stack")
_FUNCTIONS = ("source_fn_stack", "fwd_source_fn_stack")
_PAIRING = ("autograd_pairing",)

FAULTS = (
    Planted("drop", "annotation", _drop("custom"), ("annotations",)),
    Planted("drop", "one annotation key", _alter(_without_last_key, "custom"), ("annotations",)),
    Planted("drop", "stack trace", _drop("stack_trace"), ("stack_trace",)),
    Planted("drop", "module stack", _drop(*_MODULES), ("module_stack",)),
    Planted("drop", "source function", _drop(*_FUNCTIONS), ("source_fn",)),
    Planted("drop", "seq_nr", _drop("seq_nr"), _PAIRING),
    Planted("drop", "phase tag", _drop("partitioner_tag"), _PAIRING),
    Planted("drop", "from_node", _drop("from_node"), ("provenance",)),
    Planted("alter", "annotation", _alter(_retyped, "custom"), ("annotations",)),
    Planted("alter", "stack trace", _alter(_first_line, "stack_trace"), ("stack_trace",)),
    Planted("alter", "module stack", _alter(_renamed_module, *_MODULES), ("module_stack",)),
    Planted("alter", "source function", _alter(_other_function, *_FUNCTIONS), ("source_fn",)),
    Planted("alter", "seq_nr", _alter_seq_nr, _PAIRING),
    Planted("alter", "phase tag", _alter(_other_tag, "partitioner_tag")),
    Planted("alter", "from_node", _alter_provenance, ("provenance",)),
    Planted("alter", "value", _alter_value, ("value_meta",)),
    Planted("leak", "annotation", _leak, ("annotations",)),
    Planted("swap with a random node", "first draw", _swap_random),
    Planted("swap with a random node", "second draw", _swap_random),
    Planted("swap with a neighbour", "producer", _swap_with(lambda node: node.all_input_nodes)),
    Planted("swap with a neighbour", "consumer", _swap_with(lambda node: node.users)),
    # Last, because an exported program cannot run without its values.
    Planted("drop", "value", _drop("val"), ("value_meta",)),
)
