"""`torch.onnx.export`: each node's `metadata_props` name its line and its modules."""

import torch
from _net import Net, images

from conformance import Case, Node


def to_onnx(model, args):
    program = torch.export.export(model, args)
    yield "exported", program
    translated = torch.onnx.export(program, optimize=False, verbose=False)
    yield "translated", translated
    translated.optimize()
    yield "optimized", translated


case = Case(
    model=lambda: Net().eval(),
    inputs=images,
    requires=["onnxscript"],
    flows=[to_onnx],
    expect=[
        Node("Gemm", stage=["translated", "optimized"], module="head", line="return self.head(x)")
    ],
)
