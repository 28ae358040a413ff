"""torchao's PT2E quantization-aware training, which rewrites a convolution with its BatchNorm."""

import torch
from _net import Net, images
from torch.fx.traceback import preserve_node_meta
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from conformance import Case, Node, Stage


def quantize(model, args):
    with preserve_node_meta():
        program = torch.export.export(model, args)
    yield "exported", program
    yield "module", (module := program.module())
    config = x86.get_default_x86_inductor_quantization_config(is_qat=True)
    prepared = prepare_qat_pt2e(module, x86.X86InductorQuantizer().set_global(config))
    yield Stage("prepared", prepared, exact=False)
    prepared(*args)  # in place of training
    yield "quantized", convert_pt2e(prepared)


case = Case(
    model=Net,
    inputs=images,
    requires=["torchao"],
    flows=[quantize],
    expect=[Node("linear", stage="quantized", annotations=[{"pp_stage": 0}, {"pp_stage": 1}])],
)
