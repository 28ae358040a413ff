"""cuDNN's attention and its backward have the line and the region of the call."""

from _attention import ATTENTION, WITH_BACKWARD, Attention, heads
from torch.nn.attention import SDPBackend, sdpa_kernel

from conformance import Case, Node

OP = "_scaled_dot_product_cudnn_attention"

case = Case(
    model=Attention,
    inputs=heads,
    requires=["cuda"],
    pipelines=["eager", "aot_joint", "inductor"],
    context=lambda: sdpa_kernel(SDPBackend.CUDNN_ATTENTION),
    expect=[
        Node(OP, stage=WITH_BACKWARD, count=1, **ATTENTION),
        Node(f"{OP}_backward", stage=WITH_BACKWARD, count=1, backward_of=OP, **ATTENTION),
    ],
)
