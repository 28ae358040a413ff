"""A stage that should have content and has none is a finding."""

import pytest

from conformance import Case
from conformance.data.trace import Graph, GraphNode, KernelMap, Stage, Trace, Witness
from conformance.judge.account import judge_capture
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at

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
        Stage(name, "before", required_at(StageKind[name.upper()]), **content),
    )
    trace = Trace("a plugin's", Witness(), stages)
    findings = list(judge_capture(trace, Case(list, tuple)))
    assert [(finding.stage, finding.kind, finding.expected) for finding in findings] == [
        (name, "empty", text) for text in lacking
    ]
