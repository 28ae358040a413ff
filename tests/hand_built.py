"""Eager runs and stages written by hand, for tests of tying that need no torch."""

from conformance.data.trace import (
    EagerOp,
    Event,
    Frame,
    Graph,
    GraphNode,
    Parent,
    Stage,
    Step,
    TensorType,
    Value,
    Witness,
)
from conformance.judge.tying.eager_index import EagerIndex


def tensor(number, size=3):
    """The fingerprint of a tensor. Two are equal if their numbers and sizes are."""
    return Value(TensorType("float32", (size,), "cpu"), size, float(number), (number, -number))


def line(number):
    return (Frame("model.py", number, "forward", f"line {number}"),)


def eager_run(*forward, backward=(), aliases=None):
    """Call `n` runs one op on line `n`. A backward op is `(its forward call, op, number)`."""
    steps = [
        Step(call, "forward", op, line(call), {}, (), aliases=(aliases or {}).get(call, ()))
        for call, (op, _) in enumerate(forward)
    ]
    steps += [Step(call, "backward", forward[call][0], line(call), {}, ()) for call, *_ in backward]
    ops = [
        EagerOp(op=f"aten.{op}.default", step=step, values=(tensor(number),))
        for step, (*_, op, number) in enumerate((*forward, *backward))
    ]
    return EagerIndex(Witness(tuple(steps), tuple(ops)))


def call(name, number=None, *, inputs=(), parents=(), phase="forward", **facts):
    """A node that gave the tensor `number`. Both `sin` and `sin_1` call `aten.sin`."""
    facts = {"op": f"aten.{name.rstrip('_0123456789')}.default"} | facts
    return GraphNode(
        name,
        "call",
        inputs=tuple(inputs),
        parents=tuple(Parent(parent, phase) for parent in parents),
        derived=facts.pop("derived", "traced" if parents else ""),
        runs=facts.pop("runs", ((tensor(number) if number else None,),)),
        **facts,
    )


def first_stage(*nodes, role="forward"):
    """A graph with no lineage, and the ops that it ran. A node that gave no tensor ran no op."""
    stream = tuple(
        Event(role, node.name, role, node.op if value else "", value)
        for node in nodes
        for (value,) in node.runs
    )
    return Stage("captured", graphs=(Graph(role, role, nodes),), stream=stream)


def later_stage(*nodes, role="forward"):
    return Stage("later", "captured", graphs=(Graph(role, role, nodes),))


def calls_by_node(origins):
    """For each node, how it was tied and to which of eager's calls."""
    return {
        name: (tie.how, sorted({step.call for step in tie.steps}))
        for (_, name), tie in origins.items()
    }
