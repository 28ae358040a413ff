"""`GraphTransformObserver` lists the nodes that a pass created and erased, and no others."""

from _observed import TRACKING, add_cosine, replace, sine_graph
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from conformance import Probe


def observe():
    module, sine = sine_graph()
    with GraphTransformObserver(module, "swap") as observer:
        replace(sine, add_cosine(sine))
    return {"created": sorted(observer.created_nodes), "erased": sorted(observer.erased_nodes)}


case = Probe(run=observe, expected={"created": ["cosine"], "erased": ["sine"]}, config=TRACKING)
