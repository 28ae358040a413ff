"""A toolchain as a flow, with one step that forgets a field.

conformance audit examples/mlp.py:example --flow examples/own_toolchain.py:lower
"""

import torch
from own_pass import divide_to_multiply
from torch.fx.traceback import preserve_node_meta


def lower(model, args):
    with preserve_node_meta():
        program = torch.export.export(model, args)
    yield "exported", program
    module = program.run_decompositions().module()
    yield "decomposed", module
    divide_to_multiply(module)
    yield "rewritten", module
