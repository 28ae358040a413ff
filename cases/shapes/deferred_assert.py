"""With `prefer_deferred_runtime_asserts_over_guards`, a branch on a size becomes one assert."""

import torch
from _branching import ANY_LENGTH, ByParity

from conformance import Case, Node

case = Case(
    model=ByParity,
    inputs=lambda: (torch.randn(4),),
    more_inputs=[lambda: (torch.randn(6),)],
    dynamic_shapes=ANY_LENGTH,
    export_options={"prefer_deferred_runtime_asserts_over_guards": True},
    pipelines=["eager", "export_strict", "export_nonstrict"],
    expect=[
        Node("aten._assert_scalar", count=1),
        Node("aten.sin", count=1, line="return x.sin()"),
        Node("aten.cos", count=0),
    ],
)
