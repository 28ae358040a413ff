"""The HTML report of a real watch, of a strict audit, and of cells that did not run to an end."""

import pytest
from browsing import CHOSEN, expect, facts, find, pane, related
from msgspec.structs import replace
from profiled_program import place_of
from sample_reports import large_report, report_of

from conformance.data.results import Cell, Finding, Status
from conformance.report.json_file import read_report

MODEL = """
import torch
from torch.fx.traceback import annotate


def model(x):
    row = x[0]
    with annotate({"pp_stage": 1}):
        row.mul_(2)
    return x.cos()


def build():
    return model, (torch.randn(2, 3),)


def forget(module):
    for node in module.graph.nodes:
        if node.name == "cos":
            del node.meta["stack_trace"]
"""


@pytest.fixture
def open_watched(visit, watched):
    """Opens the watch's cell with this number, from the table."""

    def open_cell(number):
        page = visit(watched / "run.html")
        page.locator(f"#link-{number}").click()
        expect(page.locator(CHOSEN)).to_be_visible()
        return page

    return open_cell


def test_each_compilation_of_a_watch_is_a_cell_with_its_own_lines(open_watched, watched):
    assert len(read_report(watched / "run.json").cells) == 6
    for number, line in ((1, "# one"), (2, "# other")):
        page = open_watched(number)
        find(page, line)
        assert facts(page, "#relatives").keys() >= {"captured", "kernels", "kernels, bwd"}


def test_without_provenance_a_calling_line_leads_to_its_backward_kernel(open_watched):
    page = open_watched(0)
    find(page, place_of("self.wave(x)"))
    assert related(page, "captured") == ["sin", "erf"]
    page.locator("#relatives button").last.click()
    said = facts(page, ".chosen")
    assert said["source"] == f"{place_of('x.sin()')}, {place_of('y.erf()')}"
    assert said["called from"] == place_of("self.wave(x)")
    assert said["torch's mapping"].startswith("was off")
    labels = pane(page, "kernels").locator(".node b").all_text_contents()
    assert {"extern_kernels.mm", "extern_kernels.mm#2"} <= set(labels)


def test_a_watch_speaks_of_its_first_graph_and_shows_the_culprits_statement(open_watched):
    page = open_watched(4)
    said = facts(page, "#inspector")
    assert said["culprit"] == f"forget ({place_of('del node.meta')})"
    assert said["its code"] == 'del node.meta["stack_trace"]'
    assert ".sigmoid()" in said["first graph's line"]
    text = page.locator("#inspector").inner_text()
    assert "eager's" not in text and "exported" not in text


def test_a_strict_audit_has_its_new_causes_before_the_known_ones_and_all_fail(run_once, visit):
    arguments = ["audit", "model.py:build", "--strict", "--html=run.html", "--pipeline=aot_joint"]
    arguments += ["--pass=aot_joint:joint=model.py:forget"]
    page = visit(run_once("strict", {"model.py": MODEL}, arguments, 1) / "run.html")
    badges = page.locator("#all-causes .badge")
    assert {"new", "known"} <= set(marks := badges.all_text_contents()) and marks[-1] == "known"
    assert len(set(badges.evaluate_all("all => all.map(e => getComputedStyle(e).color)"))) == 1
    expect(page.locator("#causes-title")).to_contain_text("which fail with --strict")
    page.locator(".example", has_text="copy-loses-metadata").last.click()
    expect(page.locator(CHOSEN)).to_contain_text("aten.copy_")
    assert "copy-loses-metadata" in facts(page, ".finding")["cause"]


def test_a_failing_finding_with_a_known_cause_is_not_called_new(show):
    (cell,) = large_report(20).cells
    finding = replace(cell.findings[0], cause="a-defect", unexcused="annotation")
    page = show(report_of(replace(cell, findings=(finding,)), defects={"a-defect": "It is lost."}))
    expect(page.locator("#causes-title")).to_have_text("Causes: 0 new, 1 unexcused, 0 known")
    page.locator(".example", has_text="unexcused").click()
    expect(page.locator(".finding b")).to_contain_text("unexcused: annotations missing")
    assert page.locator(f"{CHOSEN} .mark.unexcused").count() == 1
    assert facts(page, ".finding")["defect"] == "It is lost."


def test_cells_that_broke_were_unsupported_or_drifted_in_a_run_that_was_stopped(show):
    (cell,) = large_report(20).cells
    drift = (Finding("snapshot", "changed", message="- sin\n+ cos"),)
    report = report_of(
        replace(cell, status=Status.PASSED, findings=(), drift=drift),
        Cell("large", "dynamo", Status.ERROR, reason="It crashed.", output="last words"),
        Cell("large", "inductor", Status.UNSUPPORTED, reason="needs cuda"),
        partial=True,
    )
    page = show(report, size=(1280, 720))
    expect(page.locator("#overview header")).to_contain_text("partial: the run was stopped")
    expect(page.locator("#cases a")).to_have_text(["error", "passed, drift", "unsupported"])
    page.locator(".example:has(.error)").click()
    expect(page.locator("#notice")).to_have_text("It crashed.\n\nlast words")
    page.get_by_role("link", name="inductor").click()
    expect(page.locator("#notice")).to_have_text("needs cuda")
    page.get_by_role("link", name="aot_joint").click()
    expect(page.locator(".finding b")).to_have_text("drift: snapshot changed")
    expect(page.locator(".finding")).to_contain_text("+ cos")
