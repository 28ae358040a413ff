"""Build one small model for each operator, module and optimizer in the installed torch's tests."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import islice
from typing import Any

import torch
from torch.fx.traceback import annotate
from torch.testing._internal import common_methods_invocations, common_modules
from torch.testing._internal.autograd_function_db import autograd_function_db
from torch.testing._internal.common_optimizers import optim_db
from torch.testing._internal.custom_op_db import custom_op_db
from torch.testing._internal.hop_db import hop_db
from torch.utils import _pytree as pytree

Example = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]

_CONSIDERED = 20  # of an entry's samples; some have thousands
# These need a GPU, or a device mesh.
_NOT_RUNNABLE = ("jiterator", "inline_asm_elementwise", "local_map_hop")
_DTYPES = (torch.float32, torch.float64, torch.int64, torch.complex64, torch.bool)


class SampleModel(torch.nn.Module):
    """Calls an operator or a module on a sample, whose tensors are the model's arguments."""

    def __init__(self, callee: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.callee = callee
        self.args, self.kwargs = _with_slots((args, kwargs))

    def forward(self, *tensors: torch.Tensor) -> Any:
        args = _fill(self.args, tensors)
        kwargs = {name: _fill(value, tensors) for name, value in self.kwargs.items()}
        with annotate({"region": "sample"}):
            return self.callee(*args, **kwargs)


class FillingSampleModel(SampleModel):
    """Calls an operator such as `empty`, and zeroes its result, which is uninitialised memory."""

    def forward(self, *tensors: torch.Tensor) -> Any:
        return super().forward(*tensors).zero_()


class OptimizerStep(torch.nn.Module):
    """Takes an optimizer's first step, on a copy of its first argument."""

    def __init__(self, optimizer: Callable[..., torch.optim.Optimizer]) -> None:
        super().__init__()
        self.optimizer = optimizer

    def forward(self, weight: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        weight = weight.clone()
        weight.grad = gradient
        with annotate({"region": "sample"}):
            self.optimizer([weight], lr=0.1).step()
        return weight


class _Slot:
    def __init__(self, index: int) -> None:
        self.index = index


def _with_slots(sample: Any) -> Any:
    indices = iter(range(len(_tensors(sample))))
    return pytree.tree_map_only(torch.Tensor, lambda _: _Slot(next(indices)), sample)


def _fill(value: Any, tensors: tuple[torch.Tensor, ...]) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_fill(item, tensors) for item in value])
    return tensors[value.index] if isinstance(value, _Slot) else value


def _tensors(sample: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(sample) if isinstance(leaf, torch.Tensor)]


def _inputs(sample: Any) -> tuple[torch.Tensor, ...]:
    """Return the sample's tensors as leaves, so that their gradients are compared."""
    return tuple(
        tensor.detach().requires_grad_(tensor.requires_grad) for tensor in _tensors(sample)
    )


def _first_substantial(samples: Iterable[Any], arguments: Callable[[Any], Any]) -> Any:
    """Pick the first sample that is not scalar or empty, since little goes wrong on those."""

    def is_substantial(sample: Any) -> bool:
        sizes = [tensor.numel() for tensor in _tensors(arguments(sample))]
        return bool(sizes) and sizes[0] > 1 and all(sizes)

    considered = list(islice(samples, _CONSIDERED))
    return next(filter(is_substantial, considered), considered[0])


def _operator(info: Any, dtype: torch.dtype) -> Example:
    differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    differentiable &= info.name != "linalg.eig"  # whose backward refuses random tangents
    # Not `sample_inputs`, whose iterator lingers, and enters `no_grad` whenever it is collected.
    samples = info.sample_inputs_func(info, "cpu", dtype, differentiable)
    sample = _first_substantial(samples, lambda sample: (sample.input, sample.args, sample.kwargs))
    arguments = (sample.input, *sample.args), sample.kwargs
    kind = (
        FillingSampleModel
        if info.has_nondeterministic_output and "empty" in info.name
        else SampleModel
    )
    return kind(info.op, *arguments), _inputs(arguments)


def _module(info: Any) -> Example:
    samples = info.module_inputs_func(
        info, device="cpu", dtype=torch.float32, requires_grad=True, training=True
    )
    sample = _first_substantial(samples, lambda sample: sample.forward_input.args)
    module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
    arguments = sample.forward_input.args, sample.forward_input.kwargs
    return SampleModel(module.float(), *arguments), tuple(map(_without_nans, _inputs(arguments)))


def _optimizer(info: Any) -> Example:
    return OptimizerStep(info.optim_cls), (torch.randn(4, 3), torch.randn(4, 3))


def dynamic_shapes(example: Example) -> Any:
    """Return export's `dynamic_shapes` that leave every size of the example to the tracer."""
    model, tensors = example
    shapes = tuple(dict.fromkeys(range(tensor.ndim), torch.export.Dim.AUTO) for tensor in tensors)
    return (shapes,) if isinstance(model, SampleModel) and shapes else shapes


def _without_nans(tensor: torch.Tensor) -> torch.Tensor:
    """Make an input positive if it holds NaNs, with which a loss could not be compared."""
    if not tensor.isnan().any():
        return tensor
    return tensor.detach().abs().nan_to_num(1).requires_grad_(tensor.requires_grad)


def _unseeded(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return op(*args, **kwargs)


@cache
def examples() -> dict[str, Callable[[], Example]]:
    """Return a function that builds the example of each entry that runs on the CPU, by name."""
    # A cell seeds its own runs, and no tracer follows the entries' way of doing so.
    common_methods_invocations.wrapper_set_seed = _unseeded
    found: dict[str, Callable[[], Example]] = {}
    databases = {
        "": common_methods_invocations.op_db,
        "hop.": hop_db,
        "function.": autograd_function_db,
        "custom.": custom_op_db,
    }
    for prefix, info in ((prefix, entry) for prefix, db in databases.items() for entry in db):
        dtype = next((dtype for dtype in _DTYPES if dtype in info.supported_dtypes("cpu")), None)
        if dtype and not info.name.startswith(_NOT_RUNNABLE):
            found[prefix + info.full_name] = partial(_operator, info, dtype)
    for info in optim_db:
        if not (info.step_requires_closure or info.only_supports_sparse_grads):
            found[f"optim.{info.name}"] = partial(_optimizer, info)
    return found | {info.name: partial(_module, info) for info in common_modules.module_db}
