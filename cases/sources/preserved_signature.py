"""`preserve_module_call_signature` leaves no marker node behind, and no op loses its module."""

from _signature import Model, inputs

from conformance import Case, Node

case = Case(
    model=Model,
    inputs=inputs,
    pipelines=["eager", "export_strict", "export_nonstrict"],
    stages=["unflattened"],
    export_options={"preserve_module_call_signature": ("mixer",)},
    expect=[
        Node(stage=["captured", "decomposed", "reloaded"], count=4),
        Node("add", count=1, modules=["mixer"], line="total = pair[0] + pair[1]"),
        Node("mul", count=1, modules=["mixer"]),
        Node(["sin", "sub"], count=2, modules=[]),
    ],
)
