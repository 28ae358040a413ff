"""With module guards and inlining off, a changed list attribute goes unnoticed: no recompile."""

import torch
from _changing import Factors, compiled

from conformance import Probe, UnsupportedError


def calls():
    if getattr(torch._dynamo.config._config["inline_inbuilt_nn_modules"], "deprecated", False):
        raise UnsupportedError("needs a Dynamo that can turn module inlining off")
    model = Factors()
    call = compiled(model)
    first = call()
    model.factors.append(5)
    return {"first": first, "appended": call()}


case = Probe(
    run=calls,
    expected={
        "first": {"result": 6.0, "compilations": 1},
        "appended": {"result": 6.0, "compilations": 1},  # eager gives 30
    },
    config={"dynamo.guard_nn_modules": False, "dynamo.inline_inbuilt_nn_modules": False},
)
