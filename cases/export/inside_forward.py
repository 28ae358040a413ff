"""A program that is exported inside some `forward` has only its own model's frames."""

import re

import torch

from conformance import Probe


class Inner(torch.nn.Module):
    def forward(self, x):
        return x.sin()


class Exporter(torch.nn.Module):
    def forward(self, x):
        return torch.export.export(Inner(), (x,))


def list_lines():
    graph = Exporter()(torch.randn(3)).graph
    (sine,) = graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default)
    return re.findall(r'File ".*\n\s*(.*)', sine.stack_trace)


case = Probe(run=list_lines, expected=["return x.sin()"])
