"""In a traced training step, an op that a selective checkpoint runs again keeps its annotation."""

from functools import partial

import torch
from _steps import REQUIRES, Layer, Step, trace
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from conformance import Case, Node

save_products = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])


class Checkpointed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(Layer(), Layer())

    def forward(self, x):
        return checkpoint(self.layers, x, use_reentrant=False, context_fn=save_products)


case = Case(
    model=lambda: Step(Checkpointed()),
    inputs=lambda: (torch.randn(2, 4),),
    requires=REQUIRES,
    flows=[trace],
    expect=[Node("sin", stage="traced", annotation={"part": "layer"})],
)
