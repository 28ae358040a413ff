"""AOTInductor's package runs as eager does, and says which nodes and lines each kernel is from."""

from _waves import Waves, rows

from conformance import Case, Kernel

case = Case(
    model=Waves,
    inputs=rows,
    pipelines=["aot_inductor"],
    expect=[
        Kernel(["sin", "mul", "add", "cos"], device="cpu"),
        # On a GPU, Inductor takes the bias out of `addmm`, and this kernel reads and adds it.
        Kernel(["attribute", "add", "sin", "mul", "add", "cos"], device="cuda"),
    ],
)
