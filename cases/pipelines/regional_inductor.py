"""`regional_inductor` hands Inductor the annotated ops and no others, forward and backward."""

from _waves import Waves, rows
from torch._dynamo.backends.common import aot_autograd
from torch.fx.passes.regional_inductor import regional_inductor

from conformance import Case, Node


def regional(module, inputs):
    backend = aot_autograd(fw_compiler=regional_inductor, bw_compiler=regional_inductor)
    return backend(module, inputs)


REGION = {"compile_with_inductor": 0}

case = Case(
    model=Waves,
    inputs=rows,
    backends=[regional],
    expect=[
        Node(stage="to_inductor", graph="forward", annotations=[REGION, REGION]),
        Node(stage="to_inductor", graph="backward", annotations=[REGION]),
    ],
)
