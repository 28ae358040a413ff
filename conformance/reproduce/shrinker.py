"""Cutting a model down for as long as its finding stays.

How it works. A model is a recorded list of torch calls, and the only test is `shows`, which
compiles a candidate and looks for the finding. That takes seconds, so the search starts small. It
tries the call that the finding most likely came from, then three times as many of the calls nearest
to it in the dataflow, and so on up to the whole model. From the first candidate that shows the
finding, it applies each of `REDUCTIONS` in turn: all of its edits at once, and where that loses the
finding, each half of them, down to single edits. It repeats these rounds until one changes nothing,
or the time is up.

What always holds:
- Every candidate that is returned was run, and showed the finding. So the search can stop at any
  time, and an edit need not preserve the model's meaning, or even be valid.
- Each candidate that is returned is the one before it with some edits, and has at least one call.
- The guess at the first call cannot lose a finding, given time: the whole model is tried last.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from conformance.data.ops import family
from conformance.data.replay import RecordedCall, Replay
from conformance.data.results import Cell, Finding
from conformance.report.places import place_of
from conformance.reproduce.reductions import REDUCTIONS, Candidate, Edit, without_calls

_GROWTH = 3  # of the part of the model that is tried, until it has the finding
_LINE = r'File "(.*)", line (\d+)'


def shrink(
    whole: Candidate, near: RecordedCall, shows: Callable[[Candidate], bool], deadline: float
) -> list[Candidate]:
    """Return ever smaller candidates that show the finding, starting from the call `near`.

    The list is empty if not even the whole model shows it, or if time ran out before any did.
    """
    candidates = []
    for candidate in _parts(whole, near):
        if shows(candidate):
            candidates.append(candidate)
        if candidates or time.monotonic() > deadline:
            break
    known = 0
    while known < len(candidates):  # one reduction may open the way for another
        known = len(candidates)
        for reduction in REDUCTIONS:
            edits = list(reduction(candidates[-1]))
            candidates += _reduced(candidates[-1], edits, shows, deadline)
    return candidates


def _reduced(
    candidate: Candidate, edits: Sequence[Edit], shows: Callable[[Candidate], bool], deadline: float
) -> Iterator[Candidate]:
    """Apply as many edits as keep the finding, and yield the candidate after each success.

    All are tried at once, and where that loses the finding, each half in turn.
    """
    waiting = [edits] if edits else []
    while waiting and time.monotonic() < deadline:
        some = waiting.pop()
        smaller = reduce(lambda each, edit: edit(each), some, candidate)
        if smaller.replay.calls and shows(smaller):
            yield (candidate := smaller)
        elif half := len(some) // 2:
            waiting += some[:half], some[half:]


def likely_call(replay: Replay, cell: Cell, finding: Finding) -> RecordedCall:
    """Guess which call the finding's node came from. A wrong guess only costs time."""
    node = place_of(cell, finding)[1]
    last = max((n.call or 0 for stage in cell.stages for _, n in stage.nodes()), default=0)
    position = len(replay.calls) * (node.call or 0) / (last or 1) if node else 0
    wanted = (finding.file, finding.line) if node else _line_of_error(cell, finding)

    def unlikeness(call: RecordedCall) -> tuple[bool, float]:
        line = (call.frame.file, call.frame.line) if call.frame else (None, None)
        other_op = family(call.function) != family(finding.op or "")
        return line != wanted, abs(call.index - position) + 10 * other_op

    return min(replay.calls, key=unlikeness)


def _line_of_error(cell: Cell, finding: Finding) -> tuple[str, int] | None:
    """Return the model's line at which a stage raised, from the trace that FX adds to errors."""
    errors = (each.raised for each in cell.stages if each.name == finding.stage and each.raised)
    lines = [found for each in errors for found in re.findall(_LINE, each.message)]
    return (lines[-1][0], int(lines[-1][1])) if lines else None


def _parts(whole: Candidate, near: RecordedCall) -> Iterator[Candidate]:
    """Yield candidates with ever more of the calls around `near`, and at last the whole model."""
    order, size = _by_distance(whole.replay.calls, near), 1
    while size < len(order):
        yield without_calls(set(order[size:]), whole)
        size *= _GROWTH
    yield whole


def _by_distance(calls: Sequence[RecordedCall], start: RecordedCall) -> list[int]:
    """Return the calls' indices, nearest to `start` first. Neighbours share a tensor."""
    touching = defaultdict(list)
    for call in calls:
        for tensor in (*call.inputs, *call.outputs):
            touching[tensor].append(call)
    order, seen = [start], {start.index}
    for call in order:
        around = {c.index: c for each in (*call.inputs, *call.outputs) for c in touching[each]}
        new = sorted(around.keys() - seen, key=lambda index: abs(index - start.index))
        order += (around[index] for index in new)
        seen.update(new)
    return [
        *(each.index for each in order),
        *(each.index for each in calls if each.index not in seen),
    ]
