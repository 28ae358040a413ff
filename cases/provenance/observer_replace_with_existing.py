"""An existing node that takes over another's uses gains one `replace`, however many uses."""

import torch
from _observed import TRACKING, add_cosine, history, replace, sine_graph
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from conformance import Probe


def observe():
    module, sine = sine_graph()
    with module.graph.inserting_after(sine):
        module.graph.call_function(torch.ops.aten.neg.default, (sine,))  # a second use
    with GraphTransformObserver(module, "add"):
        cosine = add_cosine(sine)
    with GraphTransformObserver(module, "swap"):
        replace(sine, cosine)
    return history(cosine)


case = Probe(
    run=observe, expected=[("create", "", "add"), ("replace", "sine", "swap")], config=TRACKING
)
