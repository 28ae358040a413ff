"""A guard deferred to run time refuses the other branch from inside the graph itself."""

import torch
from _branching import ANY_LENGTH, ByParity, verdict

from conformance import Probe


def verdicts(*, strict):
    program = torch.export.export(
        ByParity(),
        (torch.randn(4),),
        dynamic_shapes=ANY_LENGTH,
        strict=strict,
        prefer_deferred_runtime_asserts_over_guards=True,
    )

    def bare_graph(x):
        return program.graph_module(x)[0]

    return {"even": verdict(bare_graph, 6), "odd": verdict(bare_graph, 5)}


ASSERTED = {"even": "as in eager", "odd": "Runtime assertion failed"}

case = Probe(
    run=lambda: {"strict": verdicts(strict=True), "nonstrict": verdicts(strict=False)},
    expected={"strict": ASSERTED, "nonstrict": ASSERTED},
)
