"""Sequence parallelism's all-gather and reduce-scatter swap in backward, and keep their modules."""

import torch
from _mlps import MLP, TWO_RANKS, sequence_parallel, sequence_sharded_input
from torch.fx.traceback import annotate

from conformance import Case, Node

GATHER, SCATTER = "all_gather_into_tensor", "reduce_scatter_tensor"
UP, DOWN = ["mlp", "mlp.up"], ["mlp", "mlp.down"]


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(8)
        self.mlp = MLP()

    def forward(self, x):
        normed = self.norm(x)
        with annotate({"region": "mlp"}):
            update = self.mlp(normed)
        return x + update


case = Case(
    model=lambda mesh: sequence_parallel(Block(), mesh),
    inputs=sequence_sharded_input,
    mesh=TWO_RANKS,
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[
        Node([GATHER, SCATTER], stage="joint", annotations=[{"region": "mlp"}] * 4),
        Node(GATHER, stage="joint", phase="forward", modules=UP, count=1),
        Node(SCATTER, stage="joint", phase="forward", modules=DOWN, count=1),
        Node(GATHER, stage="joint", phase="backward", modules=DOWN, count=1),
        Node(SCATTER, stage="joint", phase="backward", modules=UP, count=1),
    ],
)
