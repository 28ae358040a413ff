"""What tying gives: for each node, the eager calls that it may have come from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from conformance.data.trace import Step
from conformance.judge.leniencies import Leniency

Key = tuple[str, str]  # the names of a graph and of a node in it

# By `Origins.how`.
SENTENCES = {
    "aligned": "it runs the op that eager ran at this point",
    "placed": "it runs no op of eager's, and stands where eager ran these lines",
    "unpacks": "it takes a result of the node before it",
    "kept": "it is a node of the stage before",
    "copied": "it is a copy of a node of the stage before",
    "traced": "it was made while a node of the stage before was running",
    "differentiated": "autograd made it in the backward of a node of the stage before",
    "replaced": "a pass gave it the users of nodes of the stage before",
    "values": "it was made out of sight, and has the values of an op of eager's",
    "serves": "it was made out of sight, for the nodes next to it",
    "claimed": "no eager run made it, so what it claims is taken for the truth",
    "engine": "compiled autograd made it for the engine's own work, or from no compiled graph",
    "never ran": "no input makes it run",
    "disagrees": "its lineage leads to one call of eager's, and its values to another",
    "unknown": "neither lineage nor values lead to a call of eager's",
}


@dataclass(frozen=True)
class Origins:
    """The eager calls that a node may have come from, and how that is known."""

    steps: tuple[Step, ...] = ()
    how: str = "unknown"  # or, without steps, why not


def tied_to(steps: Sequence[Step], how: str, otherwise: str = "unknown") -> Origins:
    """Make `Origins` from steps, without duplicates. With no step, its `how` is `otherwise`.

    The order is kept, as the first step is blamed for a node that claims nothing.
    """
    unique: dict[object, Step] = {}
    for step in steps:
        key = step.call, step.phase, step.frames, step.function
        is_observed = step.leniency and key in unique and not unique[key].leniency
        unique[key] = replace(step, leniency="") if is_observed else step
    return Origins(tuple(unique.values()), how) if unique else Origins((), otherwise)


def mark(steps: Iterable[Step], leniency: Leniency) -> list[Step]:
    """Mark steps as origins that a node has only by this leniency."""
    return [replace(step, leniency=leniency.value) for step in steps]
