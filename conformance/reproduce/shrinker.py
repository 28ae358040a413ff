"""Cutting a model down for as long as its finding stays.

How it works. A model is a recorded list of torch calls, and the only test is `shows`, which
compiles a candidate and looks for the finding. That takes seconds, so the search starts small. It
tries the call that the finding most likely came from, then three times as many of the calls nearest
to it in the dataflow, and so on up to the whole model. From the first candidate that shows the
finding, it applies each reduction in turn: all of its edits at once, and where that loses the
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
from functools import partial, reduce
from typing import Any

from msgspec.structs import replace

from conformance.data.ops import family
from conformance.data.plain import Plain
from conformance.data.results import Cell, Finding
from conformance.report.places import find_node
from conformance.reproduce.case_file import LABELLER, CaseSetup
from conformance.reproduce.model_source import free_tensors
from conformance.reproduce.replay import RecordedCall, Replay, Scope, reference

_GROWTH = 3  # of the part of the model that is tried, until it has the finding
_LINE = r'File "(.*)", line (\d+)'


class Candidate(Plain, frozen=True):
    """A case that the shrinker may try: the model's torch calls, and how they are compiled."""

    replay: Replay
    setup: CaseSetup


Edit = Callable[[Candidate], Candidate]


def shrink(
    whole: Candidate, near: RecordedCall, shows: Callable[[Candidate], bool], deadline: float
) -> list[Candidate]:
    """Return ever smaller candidates that show the finding, starting from the call `near`.

    The list is empty if not even the whole model shows it, or if time ran out before any did.
    """
    candidates = []
    for candidate in _grow_from(whole, near):
        if shows(candidate):
            candidates.append(candidate)
        if candidates or time.monotonic() > deadline:
            break
    known = 0
    while known < len(candidates):  # one reduction may open the way for another
        known = len(candidates)
        for reduction in _REDUCTIONS:
            edits = list(reduction(candidates[-1]))
            candidates += _apply_edits(candidates[-1], edits, shows, deadline)
    return candidates


def _apply_edits(
    candidate: Candidate, edits: Sequence[Edit], shows: Callable[[Candidate], bool], deadline: float
) -> Iterator[Candidate]:
    """Apply as many edits as keep the finding, and yield the candidate after each success.

    All are tried at once, and where that loses the finding, each half in turn.
    """
    waiting = [edits] if edits else []
    while waiting and time.monotonic() < deadline:
        some = waiting.pop()
        smaller = reduce(lambda edited, edit: edit(edited), some, candidate)
        if smaller.replay.calls and shows(smaller):
            yield (candidate := smaller)
        elif half := len(some) // 2:
            waiting += some[:half], some[half:]


def guess_call(replay: Replay, cell: Cell, finding: Finding) -> RecordedCall:
    """Guess which call the finding's node came from. A wrong guess only costs time."""
    node = find_node(cell, finding)[1]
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
    errors = (stage.raised for stage in cell.stages if stage.name == finding.stage and stage.raised)
    lines = [found for error in errors for found in re.findall(_LINE, error.message)]
    return (lines[-1][0], int(lines[-1][1])) if lines else None


def _grow_from(whole: Candidate, near: RecordedCall) -> Iterator[Candidate]:
    """Yield candidates with ever more of the calls around `near`, and at last the whole model."""
    order, size = _sort_by_distance(whole.replay.calls, near), 1
    while size < len(order):
        yield _without_calls(set(order[size:]), whole)
        size *= _GROWTH
    yield whole


def _sort_by_distance(calls: Sequence[RecordedCall], start: RecordedCall) -> list[int]:
    """Return the calls' indices, nearest to `start` first. Neighbours share a tensor."""
    touching = defaultdict(list)
    for call in calls:
        for tensor in (*call.inputs, *call.outputs):
            touching[tensor].append(call)
    order, seen = [start], {start.index}
    for call in order:
        around = {c.index: c for tensor in (*call.inputs, *call.outputs) for c in touching[tensor]}
        new = sorted(around.keys() - seen, key=lambda index: abs(index - start.index))
        order += (around[index] for index in new)
        seen.update(new)
    return [
        *(call.index for call in order),
        *(call.index for call in calls if call.index not in seen),
    ]


# The reductions. Each lists edits, and `shrink` keeps those that it can.


def cut_calls(candidate: Candidate) -> Iterator[Edit]:
    """Remove calls. What they made becomes an input, and what they read is returned."""
    return (partial(_without_calls, {call.index}) for call in candidate.replay.calls)


def drop_scopes(candidate: Candidate) -> Iterator[Edit]:
    """Move calls out of a module, a function, an annotation or another `with` block."""
    scopes = dict.fromkeys(scope for call in candidate.replay.calls for scope in call.scopes)
    return (partial(_without_scope, scope) for scope in scopes)


def drop_options(candidate: Candidate) -> Iterator[Edit]:
    """Leave out a pass, the modules' labels or an option of the audit."""
    return (partial(_without_option, name) for name in candidate.setup.optional())


def annotate_instead(candidate: Candidate) -> Iterator[Edit]:
    """Write the labels that an audit gives to modules' calls as `annotate` blocks."""
    if LABELLER in candidate.setup.optional():
        yield annotate_modules


def bypass_calls(candidate: Candidate) -> Iterator[Edit]:
    """Remove a call from the middle of a chain, where it reads a tensor like its result."""
    return (
        partial(_bypass, call.index)
        for call in candidate.replay.calls
        if _replacements(candidate, call)
    )


def clone_instead(candidate: Candidate) -> Iterator[Edit]:
    """Make a result by `clone`, where all that matters is that it is no input of the model."""
    calls = (call for call in candidate.replay.calls if len(call.inputs) > 1 and not call.unpacks)
    return (partial(_clone, call.index) for call in calls if call.outputs)


def drop_outputs(candidate: Candidate) -> Iterator[Edit]:
    """Stop returning a tensor."""
    made = (tensor for call in candidate.replay.calls for tensor in call.outputs)
    return (
        partial(_stop_returning, tensor) for tensor in made if tensor in candidate.replay.returned
    )


def drop_getattrs(candidate: Candidate) -> Iterator[Edit]:
    """Take a module's own `__getattr__` away."""
    present = {"", *(scope.name for call in candidate.replay.calls for scope in call.scopes)}
    return (
        partial(_without_getattr, path) for path in sorted(candidate.replay.delegating & present)
    )


def pass_state_in(candidate: Candidate) -> Iterator[Edit]:
    """Make a parameter or a buffer an input."""
    return _reset_inputs(candidate, state=None)


def straighten_inputs(candidate: Candidate) -> Iterator[Edit]:
    """Make an input contiguous."""
    return _reset_inputs(candidate, strides=None)


def drop_gradients(candidate: Candidate) -> Iterator[Edit]:
    """Let an input need no gradient."""
    return _reset_inputs(candidate, requires_grad=False)


_REDUCTIONS = (
    cut_calls,
    drop_options,
    annotate_instead,
    drop_scopes,
    drop_getattrs,
    pass_state_in,
    bypass_calls,
    clone_instead,
    drop_outputs,
    straighten_inputs,
    drop_gradients,
)


def _with(candidate: Candidate, **changes: Any) -> Candidate:
    return replace(candidate, replay=replace(candidate.replay, **changes))


def _without_calls(indices: set[int], candidate: Candidate) -> Candidate:
    """Remove the calls with these indices, and return from the model what they read."""
    calls = candidate.replay.calls
    read = {tensor for call in calls if call.index in indices for tensor in call.inputs}
    kept = tuple(call for call in calls if call.index not in indices)
    return _with(candidate, calls=kept, returned=candidate.replay.returned | read)


def _without_scope(scope: Scope, candidate: Candidate) -> Candidate:
    calls = (
        replace(call, scopes=tuple(kept for kept in call.scopes if kept != scope))
        for call in candidate.replay.calls
    )
    return _with(candidate, calls=tuple(calls))


def _without_getattr(path: str, candidate: Candidate) -> Candidate:
    return _with(candidate, delegating=candidate.replay.delegating - {path})


def _without_option(name: str, candidate: Candidate) -> Candidate:
    return replace(candidate, setup=candidate.setup.without(name))


def annotate_modules(candidate: Candidate) -> Candidate:
    """Replace the pass that labels modules by an `annotate` block around each call."""

    def label(call: RecordedCall) -> RecordedCall:
        paths = [scope.name for scope in call.scopes if scope.kind == "module"]
        blocks = (f"torch.fx.traceback.annotate({ {'module': path}!r})" for path in paths[-1:])
        return replace(call, scopes=(*call.scopes, *(Scope("with", block) for block in blocks)))

    return _without_option(
        LABELLER, _with(candidate, calls=tuple(map(label, candidate.replay.calls)))
    )


def _replacements(candidate: Candidate, call: RecordedCall) -> list[int]:
    """Return the tensors that a call reads which have the shape and dtype of its only result."""
    tensors = candidate.replay.tensors
    forms = [(tensors[tensor].shape, tensors[tensor].dtype) for tensor in call.outputs]
    return [
        tensor
        for tensor in call.inputs
        if [(tensors[tensor].shape, tensors[tensor].dtype)] == forms
    ]


def _bypass(index: int, candidate: Candidate) -> Candidate:
    gone = next(call for call in candidate.replay.calls if call.index == index)
    old, new = gone.outputs[0], _replacements(candidate, gone)[0]
    calls = (
        replace(call, code=call.code.replace(reference(old), reference(new)))
        for call in candidate.replay.calls
        if call is not gone
    )
    returned = candidate.replay.returned
    return _with(
        candidate, calls=tuple(calls), returned=returned | {new} if old in returned else returned
    )


def _clone(index: int, candidate: Candidate) -> Candidate:
    tensors, new = candidate.replay.tensors, len(candidate.replay.tensors)
    old = next(call for call in candidate.replay.calls if call.index == index)
    made = old.outputs[0]
    clone = replace(old, code=f"{reference(new)}.clone()")
    return _with(
        candidate,
        calls=tuple(clone if call is old else call for call in candidate.replay.calls),
        tensors=tensors | {new: tensors[made], made: replace(tensors[made], name="clone")},
    )


def _stop_returning(tensor: int, candidate: Candidate) -> Candidate:
    return _with(candidate, returned=candidate.replay.returned - {tensor})


def _reset_inputs(candidate: Candidate, **plain: Any) -> Iterator[Edit]:
    """Return an edit that sets these fields, for each input that does not have them yet."""

    def edit(number: int, candidate: Candidate) -> Candidate:
        tensors = candidate.replay.tensors
        return _with(candidate, tensors=tensors | {number: replace(tensors[number], **plain)})

    tensors = candidate.replay.tensors
    free = free_tensors(candidate.replay.calls)
    return (
        partial(edit, tensor)
        for tensor in free
        if replace(tensors[tensor], **plain) != tensors[tensor]
    )
