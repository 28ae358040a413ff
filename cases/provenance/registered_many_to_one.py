"""The node that `register_replacement` makes of two keeps the line of one of them."""

from _matchers import NegatedSum, add_negated, by_registration, inputs, subtract

from conformance import Case, Node


def rewrite(module):
    by_registration(module, add_negated, subtract)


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
