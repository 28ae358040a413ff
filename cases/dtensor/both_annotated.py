"""The backward all-reduce has the stage of the MLP whose input gradient it sums."""

from _mlps import MESH, TwoMLPs, replicated_input, tensor_parallel
from torch.fx.traceback import annotate

from conformance import Case, Node

FIRST, SECOND = {"pp_stage": 0}, {"pp_stage": 1}


class BothAnnotated(TwoMLPs):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            x = self.first(x)
        with annotate({"pp_stage": 1}):
            return self.second(x)


case = Case(
    model=lambda mesh: tensor_parallel(BothAnnotated(), mesh),
    inputs=replicated_input,
    mesh=MESH,
    pipelines=["eager", "dynamo", "aot_joint"],
    expect=[
        Node("all_reduce", stage="joint", annotations=[FIRST, SECOND, SECOND]),
        Node("all_reduce", stage="partitioned", graph="forward", annotations=[FIRST, SECOND]),
        Node("all_reduce", stage="partitioned", graph="backward", annotations=[SECOND]),
    ],
)
