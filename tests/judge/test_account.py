"""What was not checked is not green."""

from xml.etree import ElementTree

import pytest
import torch
from running import case_text, forked
from support import run_case, write

from conformance import Case, UnsupportedError, audit
from conformance.data.results import Coverage, Status
from conformance.data.trace import Stage, Trace, Witness
from conformance.judge.account import make_account, report_open_items
from conformance.report.html import to_html
from conformance.report.junit import to_junit
from conformance.report.markdown import to_markdown


def branching(x):
    return x.sin() if x.sum() > 0 else x.cos()


def tag(module):
    next(iter(module.graph.nodes)).meta["seen"] = True


@pytest.mark.parametrize(
    ("coverage", "is_open"),
    [
        ({"tied": 97, "unjudged": 3, "untied": {"unknown": 3}}, False),
        ({"tied": 96, "unjudged": 4, "untied": {"unknown": 4}}, True),
        ({"tied": 50, "unjudged": 50, "untied": {"never ran": 50}}, False),
        ({"tied": 1, "unjudged": 9999, "untied": {"never ran": 9999}}, True),
    ],
)
def test_enough_nodes_must_be_judged(coverage, is_open):
    trace = Trace("dynamo", Witness(), (Stage("captured"),))
    account = make_account(trace, {"captured": Coverage("captured", **coverage)})
    assert [finding.kind for finding in report_open_items(account)] == ["unjudged"] * is_open


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_result_without_a_finite_element_cannot_be_accepted(value, tmp_path):
    arguments = (torch.full((3,), value),)
    options = {"known": tmp_path / "known.toml", "accept": True, "check": False}
    result = audit(lambda x: x * 2, arguments, pipelines=["dynamo"], **options)
    assert not result.ok and "nothing could be compared" in str(result)


def test_some_nans_among_finite_elements_are_compared():
    case = Case(lambda: torch.log, lambda: (torch.tensor([-1.0, 2.0]),))
    assert run_case(case, "export_nonstrict").status is Status.PASSED


def test_a_pass_that_ran_in_no_cell_is_open_in_every_view():
    pipelines, passes = ["dynamo", "export_strict"], {"export_strict:captured": [tag]}
    result = audit(branching, (torch.ones(3),), pipelines=pipelines, passes=passes, check=False)
    assert not result.ok and not result.new
    for view in (str(result), to_markdown(result.report), to_html(result.report)):
        assert "NOT CHECKED: the pass tag" in view
    assert ElementTree.fromstring(to_junit(result.report))[0].get("errors") == "1"


def test_a_pass_that_ran_in_one_cell_is_checked():
    pipelines, passes = ["dynamo", "export_strict"], {"captured": [tag]}
    assert audit(branching, (torch.ones(3),), pipelines=pipelines, passes=passes).ok


def test_a_flow_or_backend_that_never_ran_is_not_green():
    def absent(model, args):
        raise UnsupportedError("needs a toolchain")
        yield

    options = {"pipelines": ["dynamo"], "check": False}
    result = audit(torch.sin, (torch.ones(3),), flows=[absent], **options)
    assert not result.ok and "the flow absent" in str(result)
    result = audit(lambda x: x, (torch.ones(3),), backends=["eager"], **options)
    assert not result.ok and "the backend eager ran in no cell" in str(result)


def test_eager_alone_checks_nothing_when_torch_declines_the_rest():
    result = audit(branching, (torch.ones(3),), pipelines=["eager", "export_strict"], check=False)
    assert not result.ok and "no cell could check anything" in str(result)


def test_a_run_of_unsupported_cells_exits_with_2_unless_another_case_runs(tmp_path):
    write(tmp_path / "cases/a.py", case_text(fields='pipelines=["dynamo"], requires=["cuda"]'))
    assert forked("run", "-n0", cwd=tmp_path).status == 2
    plugin = ["-p", "conformance.plugin", "-p", "no:cacheprovider", "--cases", "cases"]
    assert forked(*plugin, cwd=tmp_path, main=pytest.main).status == 2
    write(tmp_path / "cases/b.py", case_text())
    assert forked("run", "-n0", cwd=tmp_path).status == 0


def test_the_account_names_the_writes_and_the_sharing_that_were_not_compared():
    class Remembers(torch.nn.Module):
        def forward(self, x):
            self.last = x.sin()
            return torch.nn.functional.dropout(x, training=False), self.last

    case = Case(Remembers, lambda: (torch.randn(3),), stop_after=["captured"])
    cell = run_case(case, "export_nonstrict")
    skipped = {(item.what, item.name) for item in cell.account if item.state == "exempt"}
    assert skipped == {("writes", "captured"), ("sharing", "captured")}
