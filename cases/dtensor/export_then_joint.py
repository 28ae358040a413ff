"""Joint capture of strictly exported tensor-parallel MLPs has a backward, with its all-reduce."""

from _mlps import MESH, TwoMLPs, replicated_input, tensor_parallel

from conformance import Case, Node

case = Case(
    model=lambda mesh: tensor_parallel(TwoMLPs(), mesh),
    inputs=replicated_input,
    mesh=MESH,
    pipelines=["eager", "export_strict"],
    stages=["joint"],
    expect=[
        Node("all_reduce", stage="joint", phase="forward", count=2),
        Node("all_reduce", stage="joint", phase="backward", count=1),
    ],
)
