"""After unflattening, a module whose signature was preserved is called like the original."""

import torch
from _signature import Model, inputs

from conformance import Probe


def call_submodule(strict):
    exported = torch.export.export(
        Model(), inputs(), strict=strict, preserve_module_call_signature=("mixer",)
    )
    ones = torch.ones(4, 3)
    mixed = torch.export.unflatten(exported).mixer((ones, 2 * ones), gain=5 * ones)
    return {key: value.unique().tolist() for key, value in mixed.items()}


MIXED = {"scaled": [15.0], "total": [3.0]}

case = Probe(
    run=lambda: {"strict": call_submodule(True), "non-strict": call_submodule(False)},
    expected={"strict": MIXED, "non-strict": MIXED},
)
