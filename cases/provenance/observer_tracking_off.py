"""While provenance tracking is off, `GraphTransformObserver` hooks and records nothing."""

from _observed import add_cosine, history, hook_count, replace, sine_graph
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from conformance import Probe


def observe():
    module, sine = sine_graph()
    with GraphTransformObserver(module, "swap"):
        cosine = replace(sine, add_cosine(sine))
        return {"hooks": hook_count(module), "history": history(cosine)}


case = Probe(
    run=observe,
    expected={"hooks": 0, "history": []},
    config={"inductor.trace.provenance_tracking_level": 0},
)
