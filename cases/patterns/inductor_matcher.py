"""A pattern registered with Inductor's matcher hands its line and annotation to the replacement."""

import torch
from torch._inductor.pattern_matcher import (
    CallFunction,
    KeywordArg,
    PatternMatcherPass,
    register_graph_pattern,
)
from torch.fx.traceback import annotate

from conformance import Case, Kernel, Node

aten = torch.ops.aten
PATTERNS = PatternMatcherPass(pass_name="doubling")


@register_graph_pattern(
    CallFunction(aten.add.Tensor, KeywordArg("x"), KeywordArg("x")), pass_dict=PATTERNS
)
def add_to_mul(match, x):
    match.replace_by_example(lambda x: x * 2, [x])


def double(module):
    PATTERNS.apply(module.graph)


class Twice(torch.nn.Module):
    def forward(self, x):
        y = x.sin()
        with annotate({"pp_stage": 1}):
            return y + y


case = Case(
    model=Twice,
    inputs=lambda: (torch.randn(4, 3),),
    pipelines=["eager", "inductor"],
    passes={"post_grad": [double]},
    expect=[
        Node("add", stage="pass:double", count=0),
        Node("mul", stage="pass:double", count=1, line="return y + y", annotation={"pp_stage": 1}),
        Kernel(["sin", "mul"], kind="generated"),
    ],
)
