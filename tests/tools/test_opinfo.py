"""The sweep's scoreboard, on real cells."""

import torch
from support import run_case

from conformance import Case
from conformance.data.results import REPORT_FORMAT, Report
from conformance.run.cell import current_environment
from tools.sweeps.opinfo.scoreboard import scoreboard


def drop_stack_traces(module):
    for node in module.graph.nodes:
        node.meta.pop("stack_trace", None)


def test_the_scoreboard_shows_the_stage_of_a_new_finding():
    passes = {"captured": [drop_stack_traces]}
    case = Case(lambda: lambda x: x.sin(), lambda: (torch.randn(3),), passes=passes)
    report = Report(REPORT_FORMAT, current_environment("cpu"), (run_case(case, "dynamo"),))
    lines = scoreboard(report).splitlines()
    assert "| operator | dynamo captured | dynamo pass:drop_stack_traces |" in lines
    assert "| all **NEW** | 0 | 1 |" in lines
    assert lines[-1].endswith("| ok | **NEW** |")
