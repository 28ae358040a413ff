"""The ways to make a case smaller. Each lists edits, and the shrinker keeps those that it can."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from conformance.data.plain import Plain
from conformance.data.replay import Call, Replay, Scope, reference
from conformance.reproducer.model_source import free_tensors
from conformance.reproducer.setting import LABELLER, Setting


class Draft(Plain, frozen=True):
    replay: Replay
    setting: Setting


Edit = Callable[[Draft], Draft]


def cut_calls(draft: Draft) -> Iterator[Edit]:
    """Remove calls. What they made becomes an input, and what they read is returned."""
    return (partial(without_calls, {call.index}) for call in draft.replay.calls)


def drop_scopes(draft: Draft) -> Iterator[Edit]:
    """Move calls out of a module, a function, an annotation or another `with` block."""
    scopes = dict.fromkeys(each for call in draft.replay.calls for each in call.scopes)
    return (partial(_without_scope, each) for each in scopes)


def drop_settings(draft: Draft) -> Iterator[Edit]:
    """Leave out a pass, the modules' labels or an option of the audit."""
    return (partial(_without_setting, each) for each in draft.setting.optional())


def annotate_instead(draft: Draft) -> Iterator[Edit]:
    """Write the labels that an audit gives to modules' calls as `annotate` blocks."""
    if LABELLER in draft.setting.optional():
        yield annotated


def bypass_calls(draft: Draft) -> Iterator[Edit]:
    """Remove a call from the middle of a chain, where it reads a tensor like its result."""
    return (partial(_bypassed, call.index) for call in draft.replay.calls if _like(draft, call))


def clone_instead(draft: Draft) -> Iterator[Edit]:
    """Make a result by `clone`, where all that matters is that it is no input of the model."""
    calls = (each for each in draft.replay.calls if len(each.inputs) > 1 and not each.unpacks)
    return (partial(_cloned, call.index) for call in calls if call.outputs)


def drop_outputs(draft: Draft) -> Iterator[Edit]:
    """Stop returning a tensor."""
    made = (each for call in draft.replay.calls for each in call.outputs)
    return (partial(_unreturned, each) for each in made if each in draft.replay.returned)


def drop_getattrs(draft: Draft) -> Iterator[Edit]:
    """Take a module's own `__getattr__` away."""
    present = {"", *(each.name for call in draft.replay.calls for each in call.scopes)}
    return (partial(_without_getattr, each) for each in sorted(draft.replay.delegating & present))


def pass_state_in(draft: Draft) -> Iterator[Edit]:
    """Make a parameter or a buffer an input."""
    return _resetting(draft, state=None)


def straighten_inputs(draft: Draft) -> Iterator[Edit]:
    """Make an input contiguous."""
    return _resetting(draft, strides=None)


def drop_gradients(draft: Draft) -> Iterator[Edit]:
    """Let an input need no gradient."""
    return _resetting(draft, requires_grad=False)


REDUCTIONS = (
    cut_calls,
    drop_settings,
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


def _with(draft: Draft, **changes: Any) -> Draft:
    return replace(draft, replay=replace(draft.replay, **changes))


def without_calls(indices: set[int], draft: Draft) -> Draft:
    calls = draft.replay.calls
    read = {each for call in calls if call.index in indices for each in call.inputs}
    kept = tuple(call for call in calls if call.index not in indices)
    return _with(draft, calls=kept, returned=draft.replay.returned | read)


def _without_scope(scope: Scope, draft: Draft) -> Draft:
    calls = (
        replace(call, scopes=tuple(each for each in call.scopes if each != scope))
        for call in draft.replay.calls
    )
    return _with(draft, calls=tuple(calls))


def _without_getattr(path: str, draft: Draft) -> Draft:
    return _with(draft, delegating=draft.replay.delegating - {path})


def _without_setting(name: str, draft: Draft) -> Draft:
    return replace(draft, setting=draft.setting.without(name))


def annotated(draft: Draft) -> Draft:
    def labelled(call: Call) -> Call:
        paths = [each.name for each in call.scopes if each.kind == "module"]
        blocks = (f"torch.fx.traceback.annotate({ {'module': path}!r})" for path in paths[-1:])
        return replace(call, scopes=(*call.scopes, *(Scope("with", each) for each in blocks)))

    return _without_setting(LABELLER, _with(draft, calls=tuple(map(labelled, draft.replay.calls))))


def _like(draft: Draft, call: Call) -> list[int]:
    """The tensors that a call reads which could stand for its only result."""
    tensors = draft.replay.tensors
    forms = [(tensors[each].shape, tensors[each].dtype) for each in call.outputs]
    return [each for each in call.inputs if [(tensors[each].shape, tensors[each].dtype)] == forms]


def _bypassed(index: int, draft: Draft) -> Draft:
    gone = next(call for call in draft.replay.calls if call.index == index)
    old, new = gone.outputs[0], _like(draft, gone)[0]
    calls = (
        replace(call, code=call.code.replace(reference(old), reference(new)))
        for call in draft.replay.calls
        if call is not gone
    )
    returned = draft.replay.returned
    return _with(
        draft, calls=tuple(calls), returned=returned | {new} if old in returned else returned
    )


def _cloned(index: int, draft: Draft) -> Draft:
    tensors, new = draft.replay.tensors, len(draft.replay.tensors)
    old = next(call for call in draft.replay.calls if call.index == index)
    made = old.outputs[0]
    clone = replace(old, code=f"{reference(new)}.clone()")
    return _with(
        draft,
        calls=tuple(clone if call is old else call for call in draft.replay.calls),
        tensors=tensors | {new: tensors[made], made: replace(tensors[made], name="clone")},
    )


def _unreturned(tensor: int, draft: Draft) -> Draft:
    return _with(draft, returned=draft.replay.returned - {tensor})


def _resetting(draft: Draft, **plain: Any) -> Iterator[Edit]:
    """An edit for each input that does not have these fields yet."""

    def edit(number: int, draft: Draft) -> Draft:
        tensors = draft.replay.tensors
        return _with(draft, tensors=tensors | {number: replace(tensors[number], **plain)})

    tensors = draft.replay.tensors
    free = free_tensors(draft.replay.calls)
    return (
        partial(edit, each) for each in free if replace(tensors[each], **plain) != tensors[each]
    )
