"""Each node that `replace_by_example` makes of one node keeps that node's line."""

from _matchers import SUBTRACT, Difference, add_negated, by_example, inputs

from conformance import Case, Node


def rewrite(module):
    by_example(module, SUBTRACT, add_negated)


case = Case(
    model=Difference,
    inputs=inputs,
    pipelines=["eager", "inductor"],
    stop_after=["post_grad"],
    passes={"post_grad": [rewrite]},
    expect=[
        Node("sub", stage="pass:rewrite", count=0),
        Node(["neg", "add"], stage="pass:rewrite", count=2, line="return x - y"),
    ],
)
