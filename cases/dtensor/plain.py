"""Two tensor-parallel MLPs need two all-reduces forward and one backward, each in its module."""

from _mlps import MESH, TwoMLPs, replicated_input, tensor_parallel

from conformance import Case, Node

HALVES = ["partitioned", "post_grad"]
ALL_REDUCE = ["all_reduce", "all_reduce_"]  # Inductor makes it in-place

case = Case(
    model=lambda mesh: tensor_parallel(TwoMLPs(), mesh),
    inputs=replicated_input,
    mesh=MESH,
    expect=[
        Node(ALL_REDUCE, stage="joint", annotations=[{}, {}, {}]),
        Node(ALL_REDUCE, stage=HALVES, graph="forward", count=2),
        Node(ALL_REDUCE, stage=HALVES, graph="backward", count=1),
        Node(ALL_REDUCE, stage="joint", phase="forward", module="first.down", count=1),
        Node(ALL_REDUCE, stage="joint", phase="forward", module="second.down", count=1),
        Node(ALL_REDUCE, stage="joint", phase="backward", modules=["second", "second.up"]),
    ],
)
