"""Of the three all-reduces, only the annotated MLP's own has its pipeline stage."""

from _mlps import MESH, TwoMLPs, replicated_input, tensor_parallel
from torch.fx.traceback import annotate

from conformance import Case, Node


class FirstAnnotated(TwoMLPs):
    def forward(self, x):
        with annotate({"pp_stage": 0}):
            x = self.first(x)
        return self.second(x)


case = Case(
    model=lambda mesh: tensor_parallel(FirstAnnotated(), mesh),
    inputs=replicated_input,
    mesh=MESH,
    expect=[
        Node("all_reduce", stage="joint", annotations=[{"pp_stage": 0}, {}, {}]),
        Node("all_reduce", stage="partitioned", graph="forward", annotations=[{"pp_stage": 0}, {}]),
        Node("all_reduce", stage="partitioned", graph="backward", annotations=[{}]),
    ],
)
