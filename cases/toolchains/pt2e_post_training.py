"""torchao's PT2E quantization after training: observers, calibration, conversion."""

import torch
from _net import Net, images
from torch.fx.traceback import preserve_node_meta
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from conformance import Case, Node, Stage


def quantize(model, args):
    with preserve_node_meta():
        program = torch.export.export(model, args)
    yield "exported", program
    config = x86.get_default_x86_inductor_quantization_config()
    prepared = prepare_pt2e(program.module(), x86.X86InductorQuantizer().set_global(config))
    prepared(*args)
    yield Stage("quantized", convert_pt2e(prepared), exact=False)


case = Case(
    model=lambda: Net().eval(),
    inputs=images,
    requires=["torchao"],
    flows=[quantize],
    expect=[Node("linear", stage="quantized", annotations=[{"pp_stage": 0}, {"pp_stage": 1}])],
)
