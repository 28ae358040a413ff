"""Cutting a model down for as long as its finding stays."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from conformance.data.ops import family
from conformance.data.replay import Call, Replay
from conformance.data.results import Cell, Finding
from conformance.report.places import place_of
from conformance.reproducer.reductions import REDUCTIONS, Candidate, Edit, without_calls

_GROWTH = 3  # of the part of the model that is tried, until it has the finding
_LINE = r'File "(.*)", line (\d+)'


def shrink(
    whole: Candidate, near: Call, shows: Callable[[Candidate], bool], deadline: float
) -> list[Candidate]:
    """Drafts that show the finding, the smallest last. Empty if not even the whole model does."""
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
    """All edits at once, and where that loses the finding, each half in turn."""
    waiting = [edits] if edits else []
    while waiting and time.monotonic() < deadline:
        some = waiting.pop()
        smaller = reduce(lambda each, edit: edit(each), some, candidate)
        if smaller.replay.calls and shows(smaller):
            yield (candidate := smaller)
        elif half := len(some) // 2:
            waiting += some[:half], some[half:]


def likely_call(replay: Replay, cell: Cell, finding: Finding) -> Call:
    """The call that the finding's node most likely came from. A wrong guess only costs time."""
    node = place_of(cell, finding)[1]
    last = max((n.call or 0 for stage in cell.stages for _, n in stage.nodes()), default=0)
    position = len(replay.calls) * (node.call or 0) / (last or 1) if node else 0
    wanted = (finding.file, finding.line) if node else _line_of_error(cell, finding)

    def unlikeness(call: Call) -> tuple[bool, float]:
        line = (call.frame.file, call.frame.line) if call.frame else (None, None)
        other_op = family(call.function) != family(finding.op or "")
        return line != wanted, abs(call.index - position) + 10 * other_op

    return min(replay.calls, key=unlikeness)


def _line_of_error(cell: Cell, finding: Finding) -> tuple[str, int] | None:
    """FX adds the stack trace of the node that was running to an error."""
    errors = (each.raised for each in cell.stages if each.name == finding.stage and each.raised)
    lines = [found for each in errors for found in re.findall(_LINE, each.message)]
    return (lines[-1][0], int(lines[-1][1])) if lines else None


def _parts(whole: Candidate, near: Call) -> Iterator[Candidate]:
    """Ever more of the calls around one, and at last all."""
    order, size = _by_distance(whole.replay.calls, near), 1
    while size < len(order):
        yield without_calls(set(order[size:]), whole)
        size *= _GROWTH
    yield whole


def _by_distance(calls: Sequence[Call], start: Call) -> list[int]:
    """Two calls are neighbours if they share a tensor."""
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
