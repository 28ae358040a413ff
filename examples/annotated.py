"""A model in two pipeline stages, whose BatchNorm loses its annotation in AOTAutograd.

Audit `example`, or watch the script: it trains for one step.
"""

import torch
from torch.fx.traceback import annotate


class TwoStages(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)
        self.norm = torch.nn.BatchNorm1d(8)

    def forward(self, x):
        with annotate({"pp_stage": 0}):
            hidden = self.linear(x)
        with annotate({"pp_stage": 1}):
            return self.norm(hidden)


def example():
    return TwoStages(), (torch.randn(4, 8),)


if __name__ == "__main__":
    model, inputs = example()
    torch.compile(model, backend="aot_eager")(*inputs).square().mean().backward()
