"""After AOTAutograd, `graph_id` names the graph that Dynamo handed to the backend."""

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from conformance import Probe


def sources():
    graphs = {}

    def keep_forward(module, _inputs):
        graphs["aot"] = module.graph
        return make_boxed_func(module)

    def backend(module, inputs):
        graphs["dynamo"] = module.graph
        return aot_autograd(fw_compiler=keep_forward)(module, inputs)

    torch.compile(lambda x: x.sin().exp(), backend=backend, fullgraph=True)(torch.randn(4))
    names = {id(graph): name for name, graph in graphs.items()}
    return {
        str(node.target): [(each.target, names.get(each.graph_id)) for each in from_node]
        for node in graphs["aot"].nodes
        if node.op == "call_function"
        for from_node in [node.meta.get("from_node", [])]
    }


case = Probe(
    run=sources,
    expected={"aten.sin.default": [("sin", "dynamo")], "aten.exp.default": [("exp", "dynamo")]},
)
