"""Where torch declines a model on purpose, an audit's cell is unsupported."""

import torch
from support import run_case

from conformance import Case, audit
from conformance.data.results import Status, exit_status

X = (torch.ones(3),)


def branches(x):
    if x.sum() > 0:
        return x.sin()
    return x


def test_a_guard_on_data_is_unsupported_with_the_users_line_and_fails_only_a_case():
    result = audit(branches, X, pipelines=["export_strict", "export_nonstrict"], check=False)
    assert exit_status(result.report) == 2  # as no other pipeline has checked the model
    for cell in result.report.cells:
        assert (cell.status, cell.findings) == (Status.UNSUPPORTED, ())
        assert f"at `if x.sum() > 0:` ({__file__}:" in cell.reason
        assert "\n" not in cell.reason
        assert " ".join(cell.reason.split()) in " ".join(repr(result).split())
    assert run_case(Case(lambda: branches, lambda: X), "export_strict").status is Status.FAILED


def declining(_module):
    torch.export.export(torch.nn.LSTM(1, 1), (torch.ones(1, 1),), dynamic_shapes=("no", "fit"))


def test_an_error_in_a_pass_is_a_finding_whatever_its_type():
    passes = {"captured": [declining]}
    (finding,) = audit(lambda x: -x, X, pipelines=["dynamo"], passes=passes, check=False).new
    assert (finding.stage, finding.actual[:10]) == ("pass:declining", "UserError:")


def test_an_internal_error_of_torchs_is_a_finding():
    def make():
        torch.export.ExportedProgram.run_decompositions = lambda self: torch.ones(1)[2]
        return (lambda x: -x), X

    (finding,) = audit(make, pipelines=["export_nonstrict"], check=False).new
    assert (finding.kind, finding.stage) == ("raised", "decomposed")
