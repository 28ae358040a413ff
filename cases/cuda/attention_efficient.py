"""The value of memory-efficient attention has that kernel's layout, and not that of its inputs."""

from _attention import ATTENTION, Attention, heads
from torch.nn.attention import SDPBackend, sdpa_kernel

from conformance import Case, Node

case = Case(
    model=Attention,
    inputs=heads,
    requires=["cuda"],
    pipelines=["eager", "dynamo", "export_strict", "export_nonstrict"],
    # Later graphs hold the kernel's seed, whose device torch cannot know while it traces.
    stop_after=["captured"],
    context=lambda: sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION),
    expect=[Node("scaled_dot_product_attention", count=1, strides=[8192, 64, 128, 1], **ATTENTION)],
)
