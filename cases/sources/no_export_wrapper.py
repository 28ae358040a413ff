"""An exported module stack begins at the user's root module, not at a wrapper of export's own."""

import torch

from conformance import Probe


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 2)

    def forward(self, x):
        return self.linear(x).sin()


def module_stacks(strict):
    exported = torch.export.export(Model(), (torch.randn(4, 3),), strict=strict)
    return [
        [(path, kind.rpartition(".")[2]) for path, kind in node.meta["nn_module_stack"].values()]
        for node in exported.graph.nodes
        if node.op == "call_function"
    ]


STACKS = [[("", "Model"), ("linear", "Linear")], [("", "Model")]]

case = Probe(
    run=lambda: {"strict": module_stacks(True), "non-strict": module_stacks(False)},
    expected={"strict": STACKS, "non-strict": STACKS},
)
