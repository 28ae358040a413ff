"""A torch.compile backend with a bug for `--backend hasty` to find: it takes sin(x) for x."""

from collections.abc import Callable, Sequence

import torch
from torch import fx


def hasty(module: fx.GraphModule, _inputs: Sequence[torch.Tensor]) -> Callable[..., object]:
    for node in module.graph.find_nodes(op="call_method", target="sin"):
        node.replace_all_uses_with(node.args[0])
        module.graph.erase_node(node)
    module.recompile()
    forward: Callable[..., object] = module.forward
    return forward
