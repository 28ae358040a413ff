"""A synthetic annotation on the first graph, so that any model shows if later stages keep one."""

from torch import fx

from conformance.capture.metadata import module_calls
from conformance.data.claims import MODULE_LABEL


def label_modules(module: fx.GraphModule) -> None:
    graphs = (each.graph for each in module.modules() if isinstance(each, fx.GraphModule))
    for node in (node for graph in graphs for node in graph.nodes if node.op.startswith("call")):
        if calls := module_calls(node.meta.get("nn_module_stack")):
            node.meta["custom"] = {**node.meta.get("custom", {}), MODULE_LABEL: calls[-1].path}
