"""`torch.distributed.pipelining` puts the ops into the bodies of each stage's submodules."""

from _net import Net, images
from torch.distributed.pipelining import SplitPoint, pipeline
from torch.fx.traceback import preserve_node_meta

from conformance import Case, Node


def split(model, args):
    with preserve_node_meta():
        pipe = pipeline(model, args, split_spec={"head": SplitPoint.BEGINNING})
    yield "split", pipe.split_gm


case = Case(
    model=lambda: Net().eval(),
    inputs=images,
    requires=["distributed"],
    flows=[split],
    expect=[Node("linear", stage="split", annotations=[{"pp_stage": 0}, {"pp_stage": 1}])],
)
