"""With `allow_unspec_int_on_nn_module`, a counter stops recompiling once it has changed."""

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
            {"result": 3.0, "compilations": 2},
        ],
        "counter": 3,
    },
    config={"dynamo.allow_unspec_int_on_nn_module": True},
)
