"""A tensor whose batch size depends on data can be given a memory format."""

import torch

from conformance import Case, Node


class KeepImages(torch.nn.Module):
    def forward(self, images, keep):
        kept = images[keep]
        packed = kept.contiguous(memory_format=torch.channels_last)
        return packed.sin()


case = Case(
    model=KeepImages,
    inputs=lambda: (torch.randn(4, 3, 2, 2), torch.tensor([True, False, True, False])),
    more_inputs=[lambda: (torch.randn(4, 3, 2, 2), torch.tensor([True, True, True, False]))],
    config={"dynamo.capture_dynamic_output_shape_ops": True},
    expect=[
        Node(
            ["contiguous", "clone"],
            count=1,
            line="packed = kept.contiguous(memory_format=torch.channels_last)",
        )
    ],
)
