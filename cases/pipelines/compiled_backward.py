"""A backward op keeps its line and annotation in compiled autograd's graph, and from there on."""

from _waves import Waves, rows

from conformance import Case, Node

case = Case(
    model=Waves,
    inputs=rows,
    pipelines=["compiled_autograd"],
    upstream=["https://github.com/pytorch/pytorch/issues/133567"],
    expect=[Node("neg", stage=["autograd_graph", "recaptured", "retraced"], line="return y.cos()")],
)
