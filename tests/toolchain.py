"""A small model, and the steps and damage that tests of flows share."""

import torch
from support import run_case
from torch import nn
from torch.fx.traceback import annotate, preserve_node_meta

from conformance import Case

aten = torch.ops.aten


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)
        self.first, self.second = nn.Linear(16, 8), nn.Linear(8, 8)
        nn.init.normal_(self.norm.weight)
        self.norm.running_mean.normal_()

    def forward(self, x):
        x = self.norm(self.conv(x))
        x = self.first(x.flatten(1))
        with annotate({"part": 1}):
            left = x.sin()
        right = x.cos() * x.cos()
        return self.second(left + right)


def net():
    return Net().eval()


def inputs():
    return (torch.randn(4, 2, 4, 4),)


def exported(model, args, **options):
    with preserve_node_meta():
        return torch.export.export(model, args, **options)


def node_of(root, name):
    root = getattr(root, "graph_module", root)
    graphs = (each.graph for each in root.modules() if hasattr(each, "graph"))
    return next(node for graph in graphs for node in graph.nodes if node.name.startswith(name))


def swap(root, key):
    left, right = node_of(root, "sin"), node_of(root, "cos")
    left.meta[key], right.meta[key] = right.meta.get(key), left.meta.get(key)
    return root


def run_flow(flow, model=net, args=inputs, **fields):
    case = Case(model, args, flows=[flow], label_modules=True, **fields)
    return run_case(case, f"flow-{flow.__name__}")


def blamed(cell):
    """Where each new finding is, and whose it is."""
    assert cell.status != "error", cell.reason
    return {(f.stage, f.check, f.culprit and f.culprit.function) for f in cell.unexplained}
