"""A counter that `forward` advances gives eager's answers, at one compilation for each value."""

from _changing import Counter, compiled

from conformance import Probe


def calls():
    model = Counter()
    call = compiled(model)
    return {"calls": [call() for _ in range(3)], "counter": model.calls}


case = Probe(
    run=calls,
    expected={
        "calls": [
            {"result": 1.0, "compilations": 1},
            {"result": 2.0, "compilations": 2},
            {"result": 3.0, "compilations": 3},
        ],
        "counter": 3,
    },
)
