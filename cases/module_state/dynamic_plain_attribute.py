"""Under `dynamic=True`, a plain tensor attribute is dynamic unless its module is one of torch's."""

import torch
from _stateful import KeepGraphs

from conformance import Probe


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.randn(7)
        self.builtin = torch.nn.Identity()
        self.builtin.table = torch.randn(5)

    def forward(self, x):
        return x * self.table.sum() * self.builtin.table.sum()


def is_dynamic():
    backend = KeepGraphs()
    torch.compile(Scale(), backend=backend, dynamic=True, fullgraph=True)(torch.randn(4))
    (graph,) = backend.graphs
    values = (node.meta["example_value"] for node in graph.find_nodes(op="placeholder"))
    sizes = [value.shape[0] for value in values if isinstance(value, torch.Tensor)]
    names = {4: "input", 7: "of the user's module", 5: "of torch's module"}
    return {names[int(size)]: isinstance(size, torch.SymInt) for size in sizes}


case = Probe(
    run=is_dynamic,
    expected={"input": True, "of the user's module": True, "of torch's module": False},
)
