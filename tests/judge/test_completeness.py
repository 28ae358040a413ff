"""A stage that should have content and has none is a finding."""

import pytest

from conformance import Case
from conformance.data.trace import Graph, GraphNode, KernelMap, Stage, Trace, Witness
from conformance.judge.account import judge_capture

CALL = (GraphNode("sin", "call", "aten.sin.default"),)
FORWARD, BACKWARD = Graph("forward", "forward", CALL), Graph("backward", "backward", CALL)
BODY = Graph("forward > subgraph #1", "forward", CALL, within=("cond",))
IDLE = Graph("forward", "forward", ())


@pytest.mark.parametrize(
    ("before", "name", "content", "lacking"),
    [
        ((FORWARD,), "kernels", {}, ["the kernels of forward"]),
        (
            (FORWARD, BODY, BACKWARD),
            "kernels",
            {"kernels": (KernelMap("forward"),)},
            ["the kernels of backward"],
        ),
        ((FORWARD, BODY), "kernels", {"kernels": (KernelMap("forward"),)}, []),
        ((IDLE,), "kernels", {}, []),
        ((FORWARD,), "post_grad", {}, ["a graph"]),
        ((FORWARD,), "post_grad", {"graphs": (IDLE,)}, []),
    ],
)
def test_a_stage_holds_what_the_one_before_calls_for(before, name, content, lacking):
    stages = (
        Stage("before", None, ("provenance",), before),
        Stage(name, "before", ("provenance",), **content),
    )
    findings = list(judge_capture(Trace("inductor", Witness(), stages), Case(list, tuple)))
    assert [(each.stage, each.kind, each.expected) for each in findings] == [
        (name, "empty", each) for each in lacking
    ]
