"""Non-strict export's leak detection reports a fake tensor left in a closure, with its line."""

import re

import torch
from _programs import export_warnings

from conformance import Probe


def leaks_reported(*, keep):
    activations = []

    class Sine(torch.nn.Module):
        def forward(self, x):
            y = x.sin()
            if keep:
                activations.append(y)
            return y + 1

    return [
        {"count": int(found[1]), "names the line": "y = x.sin()" in message}
        for message in export_warnings(Sine(), (torch.randn(3),), strict=False)
        if (found := re.match(r"Detected (\d+) fake tensors", message))
    ]


case = Probe(
    run=lambda: {"appends": leaks_reported(keep=True), "pure": leaks_reported(keep=False)},
    expected={"appends": [{"count": 1, "names the line": True}], "pure": []},
    config={"export.detect_non_strict_fake_tensor_leaks": True},
)
