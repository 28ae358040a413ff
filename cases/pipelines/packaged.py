"""AOTInductor's package runs as eager does, and says which nodes and lines each kernel is from."""

from _waves import Waves, rows

from conformance import Case, Kernel

case = Case(
    model=Waves,
    inputs=rows,
    pipelines=["aot_inductor"],
    expect=[Kernel(["sin", "mul", "add", "cos"])],
)
