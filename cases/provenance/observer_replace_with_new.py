"""A node that one pass creates and then substitutes has a single source: `replace+create`."""

from _observed import TRACKING, add_cosine, history, replace, sine_graph
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from conformance import Probe


def observe():
    module, sine = sine_graph()
    with GraphTransformObserver(module, "swap"):
        cosine = add_cosine(sine)
        created = history(cosine)
        replace(sine, cosine)
    return {"created": created, "substituted": history(cosine)}


case = Probe(
    run=observe,
    expected={
        "created": [("create", "", "swap")],
        "substituted": [("replace+create", "sine", "swap")],
    },
    config=TRACKING,
)
