"""ExecuTorch: the edge dialect, a pass, XNNPACK's partitions, and the emitted debug handles."""

import torch
from _net import Net, images
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge
from executorch.exir.passes.remove_mixed_type_operators import RemoveMixedTypeOperators
from torch.fx.traceback import preserve_node_meta

from conformance import Case, Node


def lower(model, args):
    with preserve_node_meta():
        program = torch.export.export(model, args)
    yield "exported", program
    edge = to_edge(program)
    yield "edge", edge
    edge = edge.transform([RemoveMixedTypeOperators()])
    yield "transformed", edge
    edge = edge.to_backend(XnnpackPartitioner())
    yield "delegated", edge
    yield "emitted", edge.to_executorch()


case = Case(
    model=lambda: Net().eval(),
    inputs=images,
    requires=["executorch"],
    flows=[lower],
    expect=[
        Node("executorch_call_delegate", stage="emitted", count=2),
        Node("convolution", stage="emitted", within="executorch_call_delegate", modules=["conv"]),
        Node("cumsum", stage="emitted", line="x = x.cumsum(1)"),
    ],
)
