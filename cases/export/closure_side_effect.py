"""Strict export warns of a side effect on a closure, and names the cell that was changed."""

import re

import torch
from _programs import export_warnings

from conformance import Probe


def variables_named(*, keep):
    activations = []

    class Sine(torch.nn.Module):
        def forward(self, x):
            y = x.sin()
            if keep:
                activations.append(y)
            return y

    return [
        Sine.forward.__code__.co_freevars[int(cell)]
        for message in export_warnings(Sine(), (torch.randn(3),), strict=True)
        if "side effects" in message
        for cell in re.findall(r"__closure__\[(\d+)\]\.cell_contents", message)
    ]


case = Probe(
    run=lambda: {"appends": variables_named(keep=True), "pure": variables_named(keep=False)},
    expected={"appends": ["activations"], "pure": []},
)
