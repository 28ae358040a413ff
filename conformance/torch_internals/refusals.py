"""Telling an error by which torch declines a model on purpose from one by which it fails."""

import re
import traceback

from torch.fx.proxy import TraceError

from conformance.data.plain import without_addresses
from conformance.torch_internals.names import internals
from conformance.torch_internals.source_files import frame_at, is_user_file

# These are declined on purpose too, but with no type of their own: an output that no pytree
# describes, and the data of a fake tensor.
_DELIBERATE_TEXT = re.compile(
    r"Found <class .*> in output, which is not a known type"
    r"|Encountered unrecognized type .* at output"
    r"|\.numpy\(\) is not supported for tensor subclasses"
)
_LONGEST_REASON = 200


def _deliberate_errors() -> tuple[type[Exception], ...]:
    # Imported late, as a watch must not import Dynamo or sympy before the program does.
    from torch.fx.experimental import symbolic_shapes

    return (
        internals.Unsupported,  # a graph break, where one whole graph is needed
        internals.UserError,
        internals.UncapturedHigherOrderOpError,
        symbolic_shapes.GuardOnDataDependentSymNode,
        symbolic_shapes.ConstraintViolationError,
        internals.DataDependentOutputException,
        internals.DynamicOutputShapeException,
        internals.UnsupportedFakeTensorException,
        internals.UnsupportedOperatorException,
        TraceError,
    )


def refusal(error: Exception) -> str | None:
    """Return torch's reason and the user's line if it declined on purpose, and else None."""
    passed = traceback.extract_tb(error.__traceback__)
    deliberate = isinstance(error, _deliberate_errors()) or _DELIBERATE_TEXT.match(str(error))
    if not deliberate or (passed and is_user_file(passed[-1].filename)):
        return None
    reason = without_addresses(str(error)).strip().partition("\n")[0][:_LONGEST_REASON].strip()
    # Dynamo reads the model's code and does not run it, so it keeps that stack itself.
    stack = [*passed, *(getattr(error, "real_stack", None) or ())]
    own = [frame_at(frame.filename, frame.lineno or 0, "") for frame in stack]
    own = [frame for frame in own if is_user_file(frame.file)]
    where = f", at `{own[-1].text}` ({own[-1].file}:{own[-1].line})" if own else ""
    return (reason or type(error).__name__) + where
