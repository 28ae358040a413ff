"""What tying gives: for each node, the eager calls that it may have come from."""

from collections.abc import Sequence
from dataclasses import dataclass

from conformance.data.trace import Step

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
    "claimed": "it is a node of an exported program, which has no eager run but its own",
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
    unique = {(s.call, s.phase, s.frames, s.function): s for s in steps} if steps[1:] else None
    found = tuple(unique.values() if unique else steps)
    return Origins(found, how) if found else Origins((), otherwise)
