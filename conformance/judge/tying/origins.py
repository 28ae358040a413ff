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
    "placed": "it runs no eager op, and is matched by its position in the graph",
    "unpacks": "it unpacks a result of its input node",
    "kept": "it was kept from the previous stage",
    "copied": "it is a copy of a node of the previous stage",
    "traced": "it was traced from a node of the previous stage",
    "differentiated": "autograd made it in the backward of a node of the previous stage",
    "replaced": "a pass replaced nodes of the previous stage with it",
    "values": "its creation was not observed, but it has the values of an eager op",
    "serves": "its creation was not observed, so it is matched through its inputs and users",
    "claimed": "there is no eager run, so its own metadata is taken to be right",
    "engine": (
        "compiled autograd made it for the autograd engine, or for an op that was not compiled"
    ),
    "never ran": "none of the inputs makes it run",
    "disagrees": "it was made from one eager call, but has the values of another",
    "unknown": "no eager call was found that it was made from, or that has its values",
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
