"""CUDA ops that the CPU lacks, or whose results have other types there, made from other ops.

Their values are computed here. Their shapes, dtypes and strides are what torch's meta functions
say, so the simulator cannot tell if those are wrong about a real kernel, but for one known case.
"""

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from tools.simulator.limits import refuse

aten = torch.ops.aten

Values = Callable[[SimpleNamespace], Sequence[Tensor | None]]
"""From an op's arguments by name, to the values of its first results."""

_MEAN, _MAX = 1, 2  # embedding_bag's modes
# For inputs of half precision, a GPU's kernels give or take float32 where the CPU's do not.
_WIDER_ON_A_GPU = (
    *("aten::_softmax", "aten::_softmax_backward_data"),
    *("aten::_log_softmax", "aten::_log_softmax_backward_data"),
    *("aten::native_layer_norm", "aten::native_layer_norm_backward"),
)


@contextmanager
def _unseen() -> Iterator[None]:
    """Hide what a kernel does inside from modes, autocast and autograd."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
        torch._C._AutoDispatchBelowADInplaceOrView(),
    ):
        yield


def decomposed(name: str, *args: Any, **kwargs: Any) -> Any:
    """Run torch's own decomposition of an op such as "aten::add.Tensor", or refuse the op."""
    packet, _, overload = name.removeprefix("aten::").partition(".")
    op = getattr(getattr(aten, packet), overload or "default")
    if op not in torch._decomp.decomposition_table:
        refuse(f"{name}, which has neither a CPU kernel nor a decomposition")
    with _unseen():
        return torch._decomp.decomposition_table[op](*args, **kwargs)


def _computed(op: Any, values: Values, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """Compute the op's results with `values`. Those that it does not give are zero."""
    formals = op._schema.arguments
    named = {formal.name: formal.default_value for formal in formals}
    named |= {formal.name: value for formal, value in zip(formals, args, strict=False)} | kwargs
    with _unseen():
        meta_args, meta_kwargs = tree_map_only(Tensor, partial(_zeros, "meta"), (args, kwargs))
        results = tree_map_only(Tensor, partial(_zeros, "cuda"), op(*meta_args, **meta_kwargs))
        for result, value in zip(results, values(SimpleNamespace(**named)), strict=False):
            if value is not None:
                result.copy_(value)
    return tuple(results)


def _zeros(device: str, like: Tensor) -> Tensor:
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device).zero_()


def _scale(call: SimpleNamespace) -> float:
    return float(1 / math.sqrt(call.query.shape[-1]) if call.scale is None else call.scale)


def _per_query_head(call: SimpleNamespace, tensor: Tensor) -> Tensor:
    """The keys or values in float32, with each head repeated for the queries that share it."""
    return tensor.float().repeat_interleave(call.query.shape[1] // tensor.shape[1], 1)


def _per_key_head(call: SimpleNamespace, gradient: Tensor) -> Tensor:
    return gradient.unflatten(1, (call.key.shape[1], -1)).sum(2)


def _scores(call: SimpleNamespace) -> Tensor:
    """Attention's scores before the softmax, in float32."""
    scores = call.query.float() @ _per_query_head(call, call.key).mT * _scale(call)
    if getattr(call, "attn_bias", None) is not None:
        scores = scores + call.attn_bias
    if call.is_causal:
        scores = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -math.inf)
    return scores


def _dropout(call: SimpleNamespace, seed: Tensor, weights: Tensor) -> Tensor | float:
    """The factor of each weight. As on a GPU, the backward draws it again from the same seed."""
    if not call.dropout_p:
        return 1.0
    generator = torch.Generator("cuda").manual_seed(int(seed.flatten()[0]))
    draws = torch.rand(weights.shape, generator=generator, device="cuda")
    return (draws >= call.dropout_p) / (1 - call.dropout_p)


def _attention(seed_at: int, call: SimpleNamespace) -> list[Tensor | None]:
    """Compute the output, seed and offset. Other results, which only a backward reads, stay zero.

    Without dropout a real kernel leaves the last two unwritten, so they differ from call to call.
    """
    if call.dropout_p:
        seed, offset = torch.randint(2**31, (2,), device="cuda")
    else:
        seed, offset = torch.tensor([secrets.randbits(31), secrets.randbits(31)], device="cuda")
    weights = aten._safe_softmax(_scores(call), -1)
    output = weights * _dropout(call, seed, weights) @ _per_query_head(call, call.value)
    return [output, *[None] * (seed_at - 1), seed, offset]


def _efficient_attention(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """Give the seed and the offset on the CPU, unless a CUDA graph is being recorded.

    Here the kernel and its meta function disagree: see "Note [Seed and Offset Device]" in torch's
    aten/src/ATen/native/transformers/cuda/attention.cu.
    """
    op = aten._scaled_dot_product_efficient_attention.default
    output, log_sum_exp, seed, offset = _computed(op, partial(_attention, 2), *args, **kwargs)
    if not torch.cuda.is_current_stream_capturing():
        with _unseen():
            seed, offset = seed.cpu(), offset.cpu()
    return output, log_sum_exp, seed, offset


def _attention_backward(call: SimpleNamespace) -> list[Tensor]:
    """The gradients of the query, the key, the value and, where it is asked for, the bias."""
    weights, of_output = aten._safe_softmax(_scores(call), -1), _gradient_of_output(call).float()
    kept = _dropout(call, call.philox_seed, weights)
    of_weights = of_output @ _per_query_head(call, call.value).mT * kept
    of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
    gradients = [
        of_scores @ _per_query_head(call, call.key) * _scale(call),
        _per_key_head(call, of_scores.mT @ call.query.float() * _scale(call)),
        _per_key_head(call, (weights * kept).mT @ of_output),
    ]
    if hasattr(call, "grad_input_mask") and call.grad_input_mask[3]:
        gradients.append(of_scores)
    return gradients


def _gradient_of_output(call: SimpleNamespace) -> Tensor:
    return call.grad_out if hasattr(call, "grad_out") else call.grad_out_


def _embedding_bag(call: SimpleNamespace) -> list[Tensor]:
    """The output, the bag of each index, and the size of each bag. The CPU may omit the second."""
    if call.mode == _MAX:
        refuse("embedding_bag with the mode max")
    starts = call.offsets[: len(call.offsets) - call.include_last_offset]
    positions = torch.arange(len(call.indices), device="cuda")
    bag_of = torch.searchsorted(starts, positions, right=True) - 1
    counts = (call.indices != call.padding_idx).to(call.offsets.dtype)
    sizes = torch.zeros_like(call.offsets).index_add(0, bag_of, counts)
    factors = counts if call.per_sample_weights is None else counts * call.per_sample_weights
    if call.mode == _MEAN:
        factors = factors / sizes[bag_of].clamp(min=1)
    rows = call.weight[call.indices] * factors[:, None]
    return [rows.new_zeros(len(starts), rows.shape[1]).index_add(0, bag_of, rows), bag_of, sizes]


def _computed_by(name: str, values: Values) -> tuple[str, Callable[..., Any]]:
    return f"aten::{name}", partial(_computed, getattr(aten, name).default, values)


def _cuda_ops() -> Iterator[tuple[str, Callable[..., Any]]]:
    for name in _WIDER_ON_A_GPU:
        yield name, partial(decomposed, name)
    for name in ("_embedding_bag", "_embedding_bag_forward_only"):
        yield _computed_by(name, _embedding_bag)
    yield "aten::_scaled_dot_product_efficient_attention", _efficient_attention
    for kind in ("flash", "cudnn"):
        yield _computed_by(f"_scaled_dot_product_{kind}_attention", partial(_attention, 6))
    for kind in ("flash", "efficient", "cudnn"):
        yield _computed_by(f"_scaled_dot_product_{kind}_attention_backward", _attention_backward)


CUDA_OPS = dict(_cuda_ops())
