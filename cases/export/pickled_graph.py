"""A graph that goes through `GraphPickler` keeps its module stacks."""

import torch
from torch._subclasses import FakeTensorMode
from torch.fx._graph_pickler import GraphPickler, Options
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from conformance import Case, Node


def pickle(model, args):
    module = torch.export.export(model, args).graph_module
    yield "exported", module
    saved = GraphPickler.dumps(module, Options(ops_filter=None))
    loaded = GraphPickler.loads(saved, FakeTensorMode(shape_env=ShapeEnv()))
    loaded.recompile()
    yield "unpickled", loaded


case = Case(
    model=lambda: torch.nn.Sequential(torch.nn.Tanh()),
    inputs=lambda: (torch.randn(3),),
    flows=[pickle],
    upstream=["https://github.com/pytorch/pytorch/issues/171600"],
    expect=[Node("tanh", stage="unpickled", modules=["0"])],
)
