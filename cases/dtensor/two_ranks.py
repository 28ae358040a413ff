"""On two real ranks the MLPs give the unsharded model's results, and each all-reduce its stage."""

from _mlps import TWO_RANKS, TwoMLPs, replicated_input, tensor_parallel
from torch.fx.traceback import annotate

from conformance import Case, Node

FIRST, SECOND = {"pp_stage": 0}, {"pp_stage": 1}
HALVES = ["partitioned", "post_grad"]
ALL_REDUCE = ["all_reduce", "all_reduce_"]  # Inductor makes it in-place


class TwoStages(TwoMLPs):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            x = self.first(x)
        with annotate({"pp_stage": 1}):
            return self.second(x)


case = Case(
    model=lambda mesh: tensor_parallel(TwoStages(), mesh),
    inputs=replicated_input,
    mesh=TWO_RANKS,
    pipelines=["eager", "dynamo", "aot_joint", "inductor"],
    expect=[
        Node(ALL_REDUCE, stage="joint", annotations=[FIRST, SECOND, SECOND]),
        Node(ALL_REDUCE, stage=HALVES, graph="forward", annotations=[FIRST, SECOND]),
        Node(ALL_REDUCE, stage=HALVES, graph="backward", annotations=[SECOND]),
    ],
)
