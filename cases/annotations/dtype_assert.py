"""The assertion that export puts before a dtype conversion is in the conversion's region."""

import torch
from torch.fx.traceback import annotate

from conformance import Case, Node


class Widen(torch.nn.Module):
    def forward(self, x):
        with annotate({"pp_stage": 1}):
            return x.double()


case = Case(
    model=Widen,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "export_strict", "export_nonstrict"],
    expect=[Node("_assert_tensor_metadata", line="return x.double()", annotation={"pp_stage": 1})],
)
