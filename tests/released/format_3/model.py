"""A backend that is 0.2% off, and a pass that loses a stack trace."""

import torch


def example():
    return torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh()), (torch.randn(2, 3),)


def slightly_off(module, inputs):
    return lambda *args: [each * 1.002 for each in module(*args)]


def forget_modules(module):
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.tanh.default):
        del node.meta["nn_module_stack"]
