"""Which rules apply where: the fields that torch supplies at each kind of stage."""

ORIGIN = ("annotations", "stack_trace", "module_stack", "source_fn", "value_meta")
DYNAMO = (*ORIGIN, "static_inputs")
RETRACED = (*ORIGIN, "provenance")
JOINT = (*RETRACED, "autograd_pairing", "descriptors")
POST_GRAD = (*RETRACED, "autograd_pairing", "static_inputs")


def without(fields: tuple[str, ...], *absent: str) -> tuple[str, ...]:
    return tuple(each for each in fields if each not in absent)
