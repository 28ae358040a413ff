"""A training script with a pass of its own. Try `conformance watch examples/train.py --steps 3`."""

import argparse

import torch
from mlp import example

aten = torch.ops.aten


def divide_to_multiply(graph):
    for old in graph.find_nodes(op="call_function", target=aten.div.Tensor):
        with graph.inserting_after(old):
            new = graph.call_function(aten.mul.Tensor, (old.args[0], 1 / old.args[1]))
        new.meta = {"val": old.meta["val"]} if arguments.lossy else dict(old.meta)
        old.replace_all_uses_with(new)
        graph.erase_node(old)


parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=3)
parser.add_argument("--lossy", action="store_true", help="let the pass drop metadata")
arguments = parser.parse_args()

torch.manual_seed(0)
model, inputs = example()
compiled = torch.compile(model, options={"post_grad_custom_post_pass": divide_to_multiply})
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(arguments.steps):
    loss = compiled(*inputs).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4f}")
