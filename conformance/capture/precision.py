"""Telling rounding from error where eager itself is far from the true result.

In a deep model or in half precision, a compiler that reorders sums or keeps wider intermediates
differs from eager by more than a fixed tolerance can allow for. So both are measured against the
same model in float64.
"""

import dataclasses
from contextlib import suppress

import torch
from torch.utils import _pytree as pytree

from conformance.capture.instance import Instance, call_model, execute
from conformance.capture.observations import Seen, Visible, before, visible

_NARROW = (torch.float16, torch.bfloat16, torch.float32)
_TIMES_EAGERS_ERROR = 3
_LARGEST_ROUNDING = 0.1  # of the result's norm; beyond it the wide run computed something else


def is_narrow(seen: Seen) -> bool:
    return seen.tensor is not None and seen.tensor.dtype in _NARROW


def in_float64(instance: Instance) -> Visible:
    """Eager's results with the state and inputs widened. Nothing for a model that refuses that."""
    with suppress(Exception):
        for tensor in instance.state().values():
            tensor.data = _widened(tensor.data)
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, _widened, (instance.args, instance.kwargs)
        )
        wide = dataclasses.replace(instance, args=args, kwargs=kwargs)
        initial = before(wide)
        return visible(execute(wide, call_model, torch.autograd.backward), initial)
    return {}


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor
    return tensor.detach().double().requires_grad_(tensor.requires_grad)


def is_rounding(found: Seen, eager: Seen, wide: Seen | None) -> bool:
    true = wide.tensor if wide else None
    if true is None or found.tensor is None or eager.tensor is None:
        return False
    if not true.shape == found.tensor.shape == eager.tensor.shape:
        return False
    ours, eagers = ((each.double() - true).norm() for each in (found.tensor, eager.tensor))
    return bool(ours <= _TIMES_EAGERS_ERROR * eagers and eagers <= _LARGEST_ROUNDING * true.norm())
