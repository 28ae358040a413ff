"""Changing a list attribute recompiles and gives eager's answer; leaving it alone does not."""

from _changing import Factors, compiled

from conformance import Probe


def calls():
    model = Factors()
    call = compiled(model)
    seen = {"first": call(), "unchanged": call()}
    model.factors.append(5)
    seen["appended"] = call()
    model.factors[0] = 7
    seen["item set"] = call()
    return seen


case = Probe(
    run=calls,
    expected={
        "first": {"result": 6.0, "compilations": 1},
        "unchanged": {"result": 6.0, "compilations": 1},
        "appended": {"result": 30.0, "compilations": 2},
        "item set": {"result": 105.0, "compilations": 3},
    },
)
