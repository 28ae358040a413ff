"""`NodeSource.to_dict` nests earlier sources, and joins actions in lower case with a plus."""

from _observed import sine_graph
from torch.fx.traceback import NodeSource, NodeSourceAction

from conformance import Probe

CREATE, REPLACE = NodeSourceAction.CREATE, NodeSourceAction.REPLACE


def as_dict():
    module, sine = sine_graph()
    sine.meta["from_node"] = [NodeSource(None, "first", CREATE)]
    entry = NodeSource(sine, "second", [REPLACE, CREATE]).to_dict()
    return entry | {"graph_id": entry["graph_id"] == id(module.graph)}


FROM_NOTHING = {"name": "", "target": "", "graph_id": -1, "from_node": []}

case = Probe(
    run=as_dict,
    expected={
        "name": "sine",
        "target": "aten.sin.default",
        "graph_id": True,
        "pass_name": "second",
        "action": "replace+create",
        "from_node": [FROM_NOTHING | {"pass_name": "first", "action": "create"}],
    },
)
