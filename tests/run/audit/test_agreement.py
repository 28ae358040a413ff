"""An audit checks what a case of the same model does, kernels included."""

import torch
from support import run_case

from conformance import Case, audit


def model():
    class Wave(torch.nn.Module):  # a new class each time, for which Dynamo compiles again
        def forward(self, x):
            return x.sin()

    return torch.nn.Sequential(Wave())


def inputs():
    return (torch.randn(3, requires_grad=True),)


def outline(cell):
    kernels = [(each.graph, len(each.built)) for each in cell.stages[-1].kernels]
    findings = [(each.check, each.kind, each.stage, each.known) for each in cell.findings]
    return kernels, findings, cell.status


def test_an_audit_and_a_case_have_the_same_kernels_and_findings():
    as_case = run_case(Case(model, inputs), "inductor")
    (audited,) = audit(lambda: (model(), inputs()), pipelines=["inductor"]).report.cells
    assert outline(audited) == outline(as_case)
    assert outline(audited)[0] == [("forward", 1), ("backward", 1)]
