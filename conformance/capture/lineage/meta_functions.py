"""Finding the meta function behind a wrong `val`.

A tracer only writes down what the op gives on fake tensors. If the op gives the same wrong answer
when we run it on fakes of the real inputs, its meta function is the culprit, whoever made the node.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from conformance.capture.lineage.culprits import culprit_of
from conformance.data.plain import leaves
from conformance.data.trace import Culprit
from conformance.torch_internals.modes import AtenOps
from conformance.torch_internals.names import internals
from conformance.torch_internals.tensors import storages_of


def run_on_fakes(call: Callable[..., Any], arguments: Any) -> tuple[Any, Any, Culprit] | None:
    """Make a call on fakes of its real arguments. None if it refuses them, or runs no ATen op.

    Returns the fake arguments, the result, and the meta function of the op that made its memory.
    """
    made: list[tuple[Any, Any]] = []

    def note(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        made.append((op, op(*args, **kwargs)))
        return made[-1][1]

    mode = internals.FakeTensorMode(allow_non_fake_inputs=True)
    try:
        fakes = internals.tree_map_only(torch.Tensor, mode.from_tensor, arguments)
        with mode, AtenOps(note), torch.no_grad():
            result = call(*fakes)
    except Exception:  # as an op does whose sizes depend on data
        return None
    ours = storages_of(next(leaves(result), None)) or set()
    makers = [op for op, value in made if ours & (storages_of(value) or set())]
    return (fakes, result, meta_function(makers[0])) if makers else None


def meta_function(op: Any) -> Culprit:
    """Name the function that computes an op's result for fake tensors."""
    kernels = getattr(op, "py_kernels", {})
    function = kernels.get(internals.meta_key) or internals.decompositions.get(op)
    return culprit_of(function) if function else Culprit("<meta kernel>", str(op), 0)
