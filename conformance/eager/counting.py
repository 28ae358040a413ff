"""Refusing a model that is too large, without the time that watching all of it would take."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from conformance.data.options import check_graph_size
from conformance.eager.instance import Instance, call_model, execute
from conformance.torch_internals.control_flow import plain_control_flow
from conformance.torch_internals.modes import AtenOps

WATCHED_UNCOUNTED = 20_000  # ops, after which a model is counted before it is watched any further


class NeedsCounting(BaseException):
    """Ends a watched run that has grown long. No `except Exception` of the model's catches it."""


def require_small_enough(instance: Instance) -> None:
    """Run the model forward and backward, and raise an InputError once it runs too many ops."""
    counter = itertools.count(1)

    def count(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        check_graph_size(next(counter))
        return op(*args, **kwargs)

    with plain_control_flow(), AtenOps(count):
        execute(instance, call_model, torch.autograd.backward)
