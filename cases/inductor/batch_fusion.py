"""When Inductor batches two pointwise ops into one, that op has the line of one of them."""

import torch

from conformance import Case, Node


class TwoGates(torch.nn.Module):
    def forward(self, x, y):
        return torch.tanh(x), torch.tanh(y)


case = Case(
    model=TwoGates,
    inputs=lambda: (torch.randn(3), torch.randn(3)),
    config={"inductor.pre_grad_fusion_options": {"batch_tanh": {"min_fuse_set_size": 2}}},
    pipelines=["inductor"],
    stop_after=["post_grad"],
    expect=[Node("tanh", stage="post_grad", count=1, line="return torch.tanh(x), torch.tanh(y)")],
)
