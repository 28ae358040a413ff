"""Under a selective checkpoint, the saved op and the recomputed one each keep their own region."""

from functools import partial

import torch
from torch.fx.traceback import annotate
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from conformance import Case, Node

save_matmuls = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])


def block(x, weight):
    with annotate({"part": "projection"}):
        y = torch.mm(x, weight)
    with annotate({"part": "gate"}):
        return y.sigmoid()


class Checkpointed(torch.nn.Module):
    def forward(self, x, weight):
        return checkpoint(block, x, weight, use_reentrant=False, context_fn=save_matmuls)


case = Case(
    model=Checkpointed,
    inputs=lambda: (torch.randn(4, 3), torch.randn(3, 2, requires_grad=True)),
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[
        Node("mm", annotation={"part": "projection"}),
        Node("mm", phase="forward", count=1),
        Node("mm", stage="joint", phase="forward", recompute="MUST_SAVE"),
        Node("sigmoid", annotation={"part": "gate"}),
        Node("sigmoid", stage="partitioned", graph="backward", count=1),
    ],
)
