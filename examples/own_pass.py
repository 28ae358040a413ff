"""A pass that forgets `stack_trace`, and the audit that says so: `python examples/own_pass.py`."""

import torch
from mlp import example

from conformance import audit

aten = torch.ops.aten


def divide_to_multiply(module):
    graph = module.graph
    for old in graph.find_nodes(op="call_function", target=aten.div.Tensor):
        with graph.inserting_after(old):
            new = graph.call_function(aten.mul.Tensor, (old.args[0], 1 / old.args[1]))
        new.meta = {key: value for key, value in old.meta.items() if key != "stack_trace"}
        old.replace_all_uses_with(new)
        graph.erase_node(old)


if __name__ == "__main__":
    passes = {"captured": [divide_to_multiply]}
    print(audit(example, pipelines=["export_strict"], passes=passes, check=False))
