"""`GraphTransformObserver` leaves no hook on the module, or on a deep copy made inside it."""

import copy

from _observed import TRACKING, hook_count, sine_graph
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from conformance import Probe


def hooked():
    module, _ = sine_graph()
    with GraphTransformObserver(module, "copying"):
        modules = {"module": module, "copy": copy.deepcopy(module)}
        inside = [name for name, each in modules.items() if hook_count(each)]
    return {"inside": inside, "after": [name for name, each in modules.items() if hook_count(each)]}


case = Probe(run=hooked, expected={"inside": ["module", "copy"], "after": []}, config=TRACKING)
