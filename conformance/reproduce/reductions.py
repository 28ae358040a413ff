"""The ways to make a case smaller. Each lists edits, and the shrinker keeps those that it can."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from conformance.data.plain import Plain
from conformance.data.replay import RecordedCall, Replay, Scope, reference
from conformance.reproduce.case_file import LABELLER, CaseSetup
from conformance.reproduce.model_source import free_tensors


class Candidate(Plain, frozen=True):
    """A case that the shrinker may try: the model's torch calls, and how they are compiled."""

    replay: Replay
    setup: CaseSetup


Edit = Callable[[Candidate], Candidate]


def cut_calls(candidate: Candidate) -> Iterator[Edit]:
    """Remove calls. What they made becomes an input, and what they read is returned."""
    return (partial(without_calls, {call.index}) for call in candidate.replay.calls)


def drop_scopes(candidate: Candidate) -> Iterator[Edit]:
    """Move calls out of a module, a function, an annotation or another `with` block."""
    scopes = dict.fromkeys(each for call in candidate.replay.calls for each in call.scopes)
    return (partial(_without_scope, each) for each in scopes)


def drop_options(candidate: Candidate) -> Iterator[Edit]:
    """Leave out a pass, the modules' labels or an option of the audit."""
    return (partial(_without_option, each) for each in candidate.setup.optional())


def annotate_instead(candidate: Candidate) -> Iterator[Edit]:
    """Write the labels that an audit gives to modules' calls as `annotate` blocks."""
    if LABELLER in candidate.setup.optional():
        yield annotated


def bypass_calls(candidate: Candidate) -> Iterator[Edit]:
    """Remove a call from the middle of a chain, where it reads a tensor like its result."""
    return (
        partial(_bypassed, call.index)
        for call in candidate.replay.calls
        if _replacements(candidate, call)
    )


def clone_instead(candidate: Candidate) -> Iterator[Edit]:
    """Make a result by `clone`, where all that matters is that it is no input of the model."""
    calls = (each for each in candidate.replay.calls if len(each.inputs) > 1 and not each.unpacks)
    return (partial(_cloned, call.index) for call in calls if call.outputs)


def drop_outputs(candidate: Candidate) -> Iterator[Edit]:
    """Stop returning a tensor."""
    made = (each for call in candidate.replay.calls for each in call.outputs)
    return (partial(_unreturned, each) for each in made if each in candidate.replay.returned)


def drop_getattrs(candidate: Candidate) -> Iterator[Edit]:
    """Take a module's own `__getattr__` away."""
    present = {"", *(each.name for call in candidate.replay.calls for each in call.scopes)}
    return (
        partial(_without_getattr, each) for each in sorted(candidate.replay.delegating & present)
    )


def pass_state_in(candidate: Candidate) -> Iterator[Edit]:
    """Make a parameter or a buffer an input."""
    return _resetting(candidate, state=None)


def straighten_inputs(candidate: Candidate) -> Iterator[Edit]:
    """Make an input contiguous."""
    return _resetting(candidate, strides=None)


def drop_gradients(candidate: Candidate) -> Iterator[Edit]:
    """Let an input need no gradient."""
    return _resetting(candidate, requires_grad=False)


REDUCTIONS = (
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


def without_calls(indices: set[int], candidate: Candidate) -> Candidate:
    """Remove the calls with these indices, and return from the model what they read."""
    calls = candidate.replay.calls
    read = {each for call in calls if call.index in indices for each in call.inputs}
    kept = tuple(call for call in calls if call.index not in indices)
    return _with(candidate, calls=kept, returned=candidate.replay.returned | read)


def _without_scope(scope: Scope, candidate: Candidate) -> Candidate:
    calls = (
        replace(call, scopes=tuple(each for each in call.scopes if each != scope))
        for call in candidate.replay.calls
    )
    return _with(candidate, calls=tuple(calls))


def _without_getattr(path: str, candidate: Candidate) -> Candidate:
    return _with(candidate, delegating=candidate.replay.delegating - {path})


def _without_option(name: str, candidate: Candidate) -> Candidate:
    return replace(candidate, setup=candidate.setup.without(name))


def annotated(candidate: Candidate) -> Candidate:
    """Replace the pass that labels modules by an `annotate` block around each call."""

    def labelled(call: RecordedCall) -> RecordedCall:
        paths = [each.name for each in call.scopes if each.kind == "module"]
        blocks = (f"torch.fx.traceback.annotate({ {'module': path}!r})" for path in paths[-1:])
        return replace(call, scopes=(*call.scopes, *(Scope("with", each) for each in blocks)))

    return _without_option(
        LABELLER, _with(candidate, calls=tuple(map(labelled, candidate.replay.calls)))
    )


def _replacements(candidate: Candidate, call: RecordedCall) -> list[int]:
    """Return the tensors that a call reads which have the shape and dtype of its only result."""
    tensors = candidate.replay.tensors
    forms = [(tensors[each].shape, tensors[each].dtype) for each in call.outputs]
    return [each for each in call.inputs if [(tensors[each].shape, tensors[each].dtype)] == forms]


def _bypassed(index: int, candidate: Candidate) -> Candidate:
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


def _cloned(index: int, candidate: Candidate) -> Candidate:
    tensors, new = candidate.replay.tensors, len(candidate.replay.tensors)
    old = next(call for call in candidate.replay.calls if call.index == index)
    made = old.outputs[0]
    clone = replace(old, code=f"{reference(new)}.clone()")
    return _with(
        candidate,
        calls=tuple(clone if call is old else call for call in candidate.replay.calls),
        tensors=tensors | {new: tensors[made], made: replace(tensors[made], name="clone")},
    )


def _unreturned(tensor: int, candidate: Candidate) -> Candidate:
    return _with(candidate, returned=candidate.replay.returned - {tensor})


def _resetting(candidate: Candidate, **plain: Any) -> Iterator[Edit]:
    """Return an edit that sets these fields, for each input that does not have them yet."""

    def edit(number: int, candidate: Candidate) -> Candidate:
        tensors = candidate.replay.tensors
        return _with(candidate, tensors=tensors | {number: replace(tensors[number], **plain)})

    tensors = candidate.replay.tensors
    free = free_tensors(candidate.replay.calls)
    return (
        partial(edit, each) for each in free if replace(tensors[each], **plain) != tensors[each]
    )
