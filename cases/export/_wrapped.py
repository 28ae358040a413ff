"""A linear layer whose weight is a tensor subclass, as a quantized one is."""

import torch

aten = torch.ops.aten


class Wrapped(torch.Tensor):
    """It knows the ops of `linear`, but not `linear` itself."""

    @staticmethod
    def __new__(cls, payload):
        layout = {"strides": payload.stride(), "dtype": payload.dtype, "device": payload.device}
        return torch.Tensor._make_wrapper_subclass(cls, payload.shape, **layout)

    def __init__(self, payload):
        self.payload = payload

    def __repr__(self):
        return "Wrapped"

    def __tensor_flatten__(self):
        return ["payload"], None

    @classmethod
    def __tensor_unflatten__(cls, tensors, _context, _size, _stride):
        return cls(tensors["payload"])

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        if func is aten.mm.default:
            return args[0] @ args[1].payload
        return cls(func(args[0].payload, *args[1:], **(kwargs or {})))


class Project(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.weight = torch.nn.Parameter(kind(torch.randn(3, 3)), requires_grad=False)

    def forward(self, x):
        return torch.nn.functional.linear(x, self.weight)
