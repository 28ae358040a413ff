"""Plant five faults in each judged key of `node.meta`, each in one node of a cell of its own."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import fx, nn
from torch._functorch._aot_autograd.descriptors import ParamAOTInput
from torch.fx.traceback import NodeSource, NodeSourceAction, annotate
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

from conformance import Case
from conformance.baselines.suite import Suite, shipped_cases
from conformance.data.options import Limits
from conformance.judge.fields import all_fields
from conformance.report.tables import Table
from conformance.report.terminal import make_console, print_table
from conformance.run.cell import CellRequest, current_environment, run_cell
from conformance.run.runner import Runner

KINDS = ("missing", "another node's", "stale", "wrong type", "false added")
_SAVE_PRODUCTS = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])


class Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, activation: str) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs))
        self.activation = activation

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.activation == "sin":
            return torch.mm(x, self.weight).sin()
        return (x @ self.weight).tanh()


class Layers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = Layer(3, 5, "sin"), Layer(5, 2, "tanh")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with annotate({"stage": 0}):
            hidden = checkpoint(self.first, x, use_reentrant=False, context_fn=_SAVE_PRODUCTS)
        with annotate({"shard": 1}):
            return self.second(hidden).sum() * hidden.exp().mean()


class PlainLayers(Layers):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        positive, negative = torch.nonzero(x > 0), torch.masked_select(x, x < 0)
        return self.second(self.first(x)).sum() + positive.sum() + negative.sum()


@dataclass(frozen=True)
class Place:
    """A node to damage, and another node with another value in the key."""

    pipeline: str
    stage: str
    victim: str  # regular expressions for the nodes' names
    donor: str


FORWARD = Place("aot_joint", "joint", "sin", "tanh")
BACKWARD = Place("aot_joint", "joint", "cos", "tanh_backward")
DYNAMO = Place("dynamo", "captured", "sin", "tanh")
EXPORT = Place("export_nonstrict", "captured", "sin", "tanh")
FLOW = Place("flow-numbered", "damaged", "sin", "tanh")

Change = Callable[[Any, Any], Any]
"""From the right value and the donor's, to a damaged one."""


@dataclass(frozen=True)
class Key:
    """How one key is damaged. A stale value is one that an older version of the model had."""

    name: str
    place: Place
    stale: Change
    added: Change = lambda right, other: (right, other)
    leaks: bool = False  # a mark cannot hold more, so "false added" puts it on the donor


def _moved_up(trace: str, _: Any) -> str:
    return re.sub(r"line (\d+)", lambda match: f"line {int(match[1]) - 1}", trace)


def _renamed(stack: dict[str, Any], _: Any) -> dict[str, Any]:
    return {key: (f"{path}_old", kind) for key, (path, kind) in stack.items()}


def _other_function(stack: list[Any], _: Any) -> list[Any]:
    return [*stack[:-1], ("relu", torch.relu)]


def _of_a_deleted_node(_right: Any, _other: Any) -> list[NodeSource]:
    deleted = fx.Graph().call_function(torch.ops.aten.relu.default)
    return [NodeSource(deleted, "", NodeSourceAction.CREATE)]


def _united(right: dict[Any, Any], other: dict[Any, Any]) -> dict[Any, Any]:
    return {**other, **right}


def _joined(right: Any, other: Any) -> Any:
    return other + right


def _former_symbol(bindings: dict[Any, Any], _: Any) -> dict[Any, Any]:
    return {type(symbol)("u99", integer=True): path for symbol, path in bindings.items()}


KEYS = (
    Key("custom", FORWARD, lambda right, _: {"stage": 7}, _united),
    Key("stack_trace", FORWARD, _moved_up, _joined),
    Key("nn_module_stack", FORWARD, _renamed, _united),
    Key("fwd_nn_module_stack", BACKWARD, _renamed, _united),
    Key("source_fn_stack", FORWARD, _other_function, _joined),
    Key("fwd_source_fn_stack", BACKWARD, _other_function, _joined),
    Key("torch_fn", EXPORT, lambda *_: ("relu_1", "function.relu"), lambda a, b: (*a, *b)),
    Key("from_node", FORWARD, _of_a_deleted_node, _joined),
    Key("original_aten", FORWARD, lambda *_: torch.ops.aten.relu.default),
    Key("seq_nr", BACKWARD, lambda right, _: right - 1000),
    Key("partitioner_tag", replace(BACKWARD, donor="sin"), lambda *_: "must_be_in_forward"),
    Key("is_gradient_acc", replace(BACKWARD, victim="add"), lambda *_: False, leaks=True),
    Key("autograd_backward", replace(BACKWARD, donor="sin"), lambda *_: False, leaks=True),
    Key("recompute", replace(FORWARD, donor="mm"), lambda *_: CheckpointPolicy.MUST_RECOMPUTE),
    Key(
        "desc",
        replace(FORWARD, victim="primals_1", donor="primals_2"),
        lambda *_: ParamAOTInput("old"),
    ),
    Key(
        "tensor_dict",
        replace(DYNAMO, victim=".*first.*weight_", donor="l_x_"),
        lambda *_: {},
        leaks=True,
    ),
    Key("val", FORWARD, lambda right, _: right.double()),
    Key("example_value", DYNAMO, lambda right, _: right.double()),
    Key("tensor_meta", FORWARD, lambda right, _: right._replace(dtype=torch.float64)),
    Key(
        "unbacked_bindings",
        replace(EXPORT, victim="nonzero", donor="masked_select"),
        _former_symbol,
        _united,
    ),
    Key("debug_handle", FLOW, lambda right, _: right + 1000),
)


def _find(module: fx.GraphModule, name: str) -> fx.Node:
    return next(node for node in module.graph.nodes if re.fullmatch(name, node.name))


def _plant(key: Key, kind: str, module: fx.GraphModule) -> None:
    victim, donor = (_find(module, name) for name in (key.place.victim, key.place.donor))
    right, other = victim.meta[key.name], donor.meta.get(key.name)
    if kind == "false added" and key.leaks:
        donor.meta = donor.meta | {key.name: right}
        return
    change: dict[str, Change] = {
        "missing": lambda *_: None,
        "another node's": lambda *_: other,
        "stale": key.stale,
        "wrong type": lambda *_: [right] if isinstance(right, str) else repr(right),
        "false added": key.added,
    }
    damaged = victim.meta | {key.name: change[kind](right, other)}
    victim.meta = {name: value for name, value in damaged.items() if value is not None}


def _case(key: Key, kind: str) -> Case:
    def damage(module: fx.GraphModule) -> None:
        _plant(key, kind, module)

    def numbered(model: nn.Module, args: Any) -> Iterator[Any]:
        program = torch.export.export(model, args)
        for number, node in enumerate(program.graph.nodes):
            node.meta["debug_handle"] = number
        yield "numbered", program
        damage(program.graph_module)
        yield "damaged", program

    place = key.place
    case = Case(
        Layers if place.stage == "joint" else PlainLayers,
        lambda: (torch.randn(4, 3),),
        config={"dynamo.capture_dynamic_output_shape_ops": True},
    )
    if place == FLOW:
        return replace(case, flows=[numbered])
    passes = {place.stage: [damage]}
    return replace(case, pipelines=[place.pipeline], stop_after=[place.stage], passes=passes)


def outcome(key: Key, kind: str) -> str:
    """Plant one fault, and say whether a rule for the key reports it on the damaged node."""
    defects = Suite(shipped_cases()).defects()
    request = CellRequest(key.name, key.place.pipeline, current_environment("cpu"), defects)
    work = partial(run_cell, partial(_case, key, kind), request)
    cell = Runner("cpu", Limits()).run_work(work, request, worth_warming=True)
    if cell.reason:
        return f"ERROR: {cell.reason.strip().splitlines()[-1]}"
    if any("damage" not in (finding.stage or "") for finding in cell.unexplained):
        return "FALSE ALARM"
    checks = {name for name, field in all_fields().items() if key.name in field.keys}
    damaged = key.place.donor if kind == "false added" and key.leaks else key.place.victim
    on_it = (finding for finding in cell.unexplained if re.fullmatch(damaged, finding.node or ""))
    return "caught" if any(finding.check in checks for finding in on_it) else "MISSED"


def unplanted_keys() -> set[str]:
    """Return the judged keys that have no faults here."""
    judged = {key for field in all_fields().values() for key in field.keys}
    return judged - {key.name for key in KEYS}


def run_key_faults() -> bool:
    """Plant every fault, print the outcomes, and say whether all were caught."""
    rows = [[key.name, *(outcome(key, kind) for kind in KINDS)] for key in KEYS]
    rows += [[name, *["NOT PLANTED"] * len(KINDS)] for name in sorted(unplanted_keys())]
    print_table(make_console(), Table("Faults planted in each key", ["key", *KINDS], rows))
    outcomes = [word for row in rows for word in row[1:]]
    print(f"\n{outcomes.count('caught')} of {len(outcomes)} faults in keys caught")
    return set(outcomes) == {"caught"}
