"""A write through a view, behind a submodule with a long name."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh())
        self.a_projection_whose_name_makes_the_rows_of_its_snapshot_very_long = layers

    def forward(self, x):
        row = x[0]
        with annotate({"pp_stage": 1}):
            row.mul_(2)
        return self.a_projection_whose_name_makes_the_rows_of_its_snapshot_very_long(x + x)


case = Case(
    model=Model,
    inputs=lambda: (torch.randn(4, 3),),
    expect=[Node("tanh", stage="aot_joint:captured", annotation={})],
)
