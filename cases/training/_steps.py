"""A training step as one module, and a flow that traces it as training frameworks do."""

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.traceback import annotate, preserve_node_meta

REQUIRES = ["torch.compiler._patch_engine_backward"]
_ORIGIN = ("custom", "stack_trace", "torch_fn")


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4, 4))

    def forward(self, x):
        with annotate({"part": "layer"}):
            return torch.mm(x, self.weight).sin()


class Step(torch.nn.Module):
    """Computes a loss, its gradients, and the weights after one step of SGD."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        loss = self.model(x).square().sum()
        weights = list(self.model.parameters())
        gradients = torch.autograd.grad(loss, weights)
        with annotate({"part": "optimizer"}):
            updated = []
            for weight, gradient in zip(weights, gradients, strict=True):
                updated.append(weight.detach() - 0.1 * gradient)
        return loss.detach(), updated


def trace(model, args):
    """Trace the step with its weights as inputs, and give backward nodes their forward's origin."""

    def step(weights, *args):
        return torch.func.functional_call(model, weights, args)

    with (
        preserve_node_meta(),
        torch.compiler._non_strict_tracing_context(),
        torch.compiler._patch_engine_backward(),
    ):
        tracer = make_fx(step, tracing_mode="fake", record_stack_traces=True)
        module = tracer(dict(model.named_parameters()), *args)
    forward = {}
    for node in (each for each in module.graph.nodes if each.op == "call_function"):
        if not node.meta.get("autograd_backward"):
            forward.setdefault(node.meta["seq_nr"], node)
        elif source := forward.get(node.meta["seq_nr"]):
            node.meta.update({key: source.meta[key] for key in _ORIGIN if key in source.meta})
    yield "traced", module
