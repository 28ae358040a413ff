"""Each overload of `where` survives decomposition once it is taken out of the table."""

import torch
from _programs import both, in_both_modes

from conformance import Probe

OVERLOADS = ["self", "ScalarSelf", "ScalarOther", "Scalar", "default"]


class EveryWhere(torch.nn.Module):
    def forward(self, mask, x, y):
        return (
            torch.where(mask, x, y),
            torch.where(mask, 2.0, y),
            torch.where(mask, x, 3.0),
            torch.where(mask, 4.0, 5.0),
            torch.where(mask),
        )


def surviving_overloads(strict):
    inputs = (torch.tensor([True, False, True]), torch.randn(3), torch.randn(3))
    table = torch.export.default_decompositions()
    for name in OVERLOADS:
        table.pop(getattr(torch.ops.aten.where, name), None)
    program = torch.export.export(EveryWhere(), inputs, strict=strict).run_decompositions(table)
    targets = [str(node.target) for node in program.graph.nodes]
    return [each.removeprefix("aten.where.") for each in targets if each.startswith("aten.where.")]


case = Probe(run=in_both_modes(surviving_overloads), expected=both(OVERLOADS))
