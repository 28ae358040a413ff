"""The node that `replace_by_example` makes of two keeps the line of one of them."""

from _matchers import ADD_NEGATED, NegatedSum, by_example, inputs, subtract

from conformance import Case, Node


def rewrite(module):
    by_example(module, ADD_NEGATED, subtract)


case = Case(
    model=NegatedSum,
    inputs=inputs,
    pipelines=["eager", "inductor"],
    stop_after=["post_grad"],
    passes={"post_grad": [rewrite]},
    expect=[
        Node(["neg", "add"], stage="pass:rewrite", count=0),
        Node("sub", stage="pass:rewrite", count=1),
    ],
)
