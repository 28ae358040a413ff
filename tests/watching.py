"""What the tests of `with watch():` share."""

import functools

import torch
from support import DEVICE
from torch import nn
from torch.fx.traceback import annotate

from conformance.data.options import Limits
from conformance.run.runner import Runner

aten = torch.ops.aten


def in_own_process(test):
    """A backward starts autograd's threads, after which pytest's process could not fork."""

    @functools.wraps(test)
    def run(**arguments):
        work = functools.partial(_call, test, arguments)
        outcome = Runner(DEVICE, Limits()).start(work).result()
        assert outcome.value, f"{outcome.failure}\n{outcome.output}"

    return run


def _call(test, arguments):
    test(**arguments)
    return True


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 4, bias=False, device=DEVICE)

    def forward(self, x):
        with annotate({"layer": 0}):
            return self.up(x).sin() / 4


def example():
    return torch.randn(2, 4, device=DEVICE)


def forget(graph):
    for node in getattr(graph, "graph", graph).nodes:
        if node.target in ("sin", aten.sin.default, aten.cos.default):
            node.meta["custom"] = {}
