"""While modules are inlined, turning module guards off does not hide a changed list attribute."""

from _changing import Factors, compiled

from conformance import Probe


def calls():
    model = Factors()
    call = compiled(model)
    first = call()
    model.factors.append(5)
    return {"first": first, "appended": call()}


case = Probe(
    run=calls,
    expected={
        "first": {"result": 6.0, "compilations": 1},
        "appended": {"result": 30.0, "compilations": 2},
    },
    config={"dynamo.guard_nn_modules": False},
)
