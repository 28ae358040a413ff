"""The Triton template that autotuning picks for a matrix product maps to that product."""

from unittest import mock

import torch

from conformance import Case, Kernel


class Product(torch.nn.Module):
    def forward(self, x, w):
        return x @ w


case = Case(
    model=Product,
    inputs=lambda: tuple(torch.randn(64, 64, dtype=torch.float16) for _ in range(2)),
    requires=["cuda"],
    pipelines=["inductor"],
    config={
        "inductor.max_autotune_gemm": True,
        "inductor.max_autotune_gemm_backends": "TRITON",  # so that no timing decides the kind
        "inductor.test_configs.max_mm_configs": 2,
    },
    # Inductor offers no template on a GPU with few multiprocessors.
    context=lambda: mock.patch("torch._inductor.utils.is_big_gpu", return_value=True),
    expect=[Kernel(["mm"], kind="generated")],
)
