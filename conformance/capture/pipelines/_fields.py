"""Which rules apply where: the fields that torch supplies at each kind of stage."""

from conformance.torch_internals.names import get

# Not a rule, but a field of `checkpoint_marks` that older releases do not have.
_BACKWARD_MARK = ("autograd_backward",) if get("torch.fx.traceback._mark_autograd_backward") else ()

ORIGIN = ("annotations", "stack_trace", "module_stack", "source_fn", "value_meta")
DYNAMO = (*ORIGIN, "static_inputs")
RETRACED = (*ORIGIN, "provenance")
JOINT = (*RETRACED, "autograd_pairing", "descriptors", "checkpoint_marks", *_BACKWARD_MARK)
HALVES = (*RETRACED, "autograd_pairing")
POST_GRAD = (*HALVES, "static_inputs")


def without(fields: tuple[str, ...], *absent: str) -> tuple[str, ...]:
    return tuple(each for each in fields if each not in absent)
