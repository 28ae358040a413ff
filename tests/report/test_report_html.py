"""The HTML report of stored and made-up runs, in real Chromium."""

import re

import pytest
from browsing import CHOSEN, expect, facts, find, pane, press, related
from msgspec.structs import replace
from sample_reports import (
    CONTROLS,
    MARKUP,
    SPELLED,
    format_1,
    large_report,
    report_of,
    report_saying,
)

from conformance.data.results import Cell, Finding, Status
from conformance.data.trace import Frame, Graph, GraphNode, Raised, Stage
from conformance.report.summary import format_summary

LINEAR = "annotations/linear_backward/inductor"
ROW_VIEW = "mutations/annotated_row_view/aot_joint"


def test_filters_narrow_the_table(show):
    page = show(format_1())

    def shown():
        return page.locator("#cases a:visible").evaluate_all("all => all.map(a => a.hash.slice(1))")

    assert len(shown()) == 3
    page.get_by_role("button", name="2 known").click()
    assert shown() == [LINEAR, ROW_VIEW]
    page.get_by_label("Filter cases").fill("ROW")
    assert shown() == [ROW_VIEW]
    page.get_by_label("Filter cases").fill("")
    page.locator("#pipeline").select_option("inductor")
    assert shown() == [LINEAR]
    page.locator("#pipeline").select_option("")
    page.locator("#all-causes li", has_text="copy-loses-metadata").locator(".where").click()
    expect(page.locator("#matching")).to_have_text("1 of 3 cells")
    assert shown() == [ROW_VIEW]


def test_the_field_table_marks_only_the_stage_that_lost_something(show):
    rows = show(format_1()).locator("#fields tbody tr:has(.known) th")
    assert rows.all_text_contents() == ["aot_joint:joint"]


def test_a_line_lights_its_nodes_in_every_stage_with_backward_and_kernels(show):
    page = show(format_1(), LINEAR)
    pane(page, "source").get_by_text("y = self.linear(x)").click()
    assert related(page, "pre_grad") == ["linear.weight", "linear.bias", "input[0]", "linear"]
    assert {"permute", "addmm", "mm", "sum"} <= set(related(page, "post_grad"))
    assert "sub" not in related(page, "post_grad")
    assert pane(page, "post_grad").locator(".relative", has_text="bwd").count() >= 2
    assert related(page, "kernels") == ["extern_kernels.addmm:1"]


def test_a_backward_node_and_a_line_of_a_kernel_lead_back_to_their_source(show):
    page = show(format_1(), LINEAR)
    line = pane(page, "source").locator(".relative .text")
    pane(page, "post_grad").get_by_text("= aten.mm.default").click()
    assert line.inner_text().strip() == "y = self.linear(x)"
    assert "addmm" in related(page, "post_grad")
    assert "linear (Linear)" in page.locator("#inspector").inner_text()
    pane(page, "kernels").evaluate("list => { list.scrollTop = 0 }")  # up from the backward's
    expect(pane(page, "kernels").get_by_text("kernels of graph forward").last).to_be_visible()
    pane(page, "kernels").get_by_text("void  kernel(").first.click()
    assert related(page, "post_grad") == ["sub"]
    assert "- 1" in line.inner_text()


def test_from_the_table_to_a_finding_and_back_by_keyboard_alone(show):
    page = show(format_1())
    press(page, "/", "Enter", "ArrowRight", "ArrowDown", "Enter")
    chosen = page.locator(CHOSEN)
    expect(chosen).to_contain_text("aten.copy_")
    assert page.url.endswith(ROW_VIEW)
    assert chosen.locator(".mark.known").count() == 1
    assert facts(page, ".finding")["expected"] == "{'pp_stage': 1}"
    press(page, "ArrowLeft")
    assert "mul_" in chosen.inner_text()
    press(page, "ArrowLeft")
    assert "row.mul_(2)" in chosen.inner_text()
    press(page, "ArrowDown")
    assert "return x + x" in chosen.inner_text()
    assert related(page, "joint") == ["add"]
    press(page, "p", "r")
    assert "aten.copy_" not in chosen.inner_text()
    assert "copy_" in related(page, "joint")
    press(page, "Escape")
    expect(page.locator("#cases a:focus")).to_have_attribute("href", f"#{ROW_VIEW}")


def test_a_pane_can_be_put_away_and_eager_shows_its_ops(show):
    page = show(format_1(), LINEAR)
    page.get_by_role("button", name="pre_grad", exact=True).click()
    expect(pane(page, "pre_grad")).to_be_hidden()
    page.get_by_role("link", name="eager").click()
    expect(pane(page, "result")).to_contain_text("aten.addmm")


@pytest.mark.parametrize(
    ("text", "shown"), [(MARKUP, MARKUP), (CONTROLS, SPELLED)], ids=["markup", "controls"]
)
def test_users_text_stays_text(show, text, shown):
    page = show(report_saying(text))
    assert shown in page.locator("#cases tbody th").all_text_contents()
    assert f"backend-{shown}" in page.locator("#cases thead th").all_text_contents()
    assert shown in page.locator("#all-causes .dim").all_text_contents()
    assert f"Note: {shown}" in page.locator("#facts p").all_text_contents()
    page.locator(".example").first.click()
    expect(page.locator(CHOSEN)).to_be_visible()
    press(page, "ArrowLeft", "ArrowRight")
    page.reload()  # the address holds the names of the case and the stage
    expect(page.locator(CHOSEN)).to_be_visible()
    assert page.locator("#case-name").text_content() == shown
    assert pane(page, "source").locator(".code .text").text_content() == shown
    assert page.locator("#notice").text_content() == ""
    assert page.locator(".note").text_content() in (shown, f"{{k: {shown}}}")
    assert facts(page, ".finding")["actual"] == shown
    page.go_back()
    page.locator(".example:has(.error)").click()
    expect(page.locator("#notice")).to_be_visible()
    assert page.locator("#notice").text_content() == f"{shown}.\n\n{shown}."
    assert page.locator("#x").count() == 0


def test_a_frames_text_stays_text(show):
    stack = (Frame("model.py", 1, CONTROLS, MARKUP),)
    cell = Cell("a", "dynamo", Status.FAILED, (Finding("stack_trace", "missing", stack=stack),))
    page = show(report_of(cell), "a/dynamo")
    assert page.locator(".frame").text_content() == f"- model.py:1 in {SPELLED}  {MARKUP}"
    assert page.locator("#x").count() == 0


def luminance(colour):
    channels = [int(each) / 255 for each in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_rows_are_legible_in_light_and_dark(show):
    page = show(format_1(), ROW_VIEW)

    def measure(selector, name):
        style = page.locator(selector).first.evaluate(f"each => getComputedStyle(each).{name}")
        return luminance(style) + 0.05

    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        for row in (CHOSEN, '.node.relative[aria-selected="false"]', ".card:has(.node)"):
            text, ground = measure(f"{row} .text", "color"), measure(row, "backgroundColor")
            assert (ground / text if scheme == "light" else text / ground) >= 4.5


def test_at_5000_nodes_only_the_rows_in_sight_are_drawn(show):
    page = show(large_report(5000), "large/aot_joint")
    assert "sin#5000" in page.locator(CHOSEN).inner_text()
    expect(pane(page, "source").get_by_text("step_499(")).to_be_in_viewport()
    press(page, "/")
    page.keyboard.type("sin#2501")
    press(page, "Enter")
    assert related(page, "captured") == ["sin#2501"]
    assert pane(page, "captured").locator(".nearby").count() == 9
    expect(pane(page, "source").get_by_text("step_250(")).to_be_in_viewport()
    assert page.locator(".row").count() < 300


def test_a_flow_with_its_own_stage_names_and_a_remark(show):
    graphs = (Graph("forward", "forward", (GraphNode("n", "call", "aten.sin.default"),)),)
    stages = (
        Stage("source", graphs=graphs),
        Stage("step 2, a/b?", "source", graphs=graphs),
        Stage("lowered", "step 2, a/b?"),
        Stage("saved", "lowered", raised=Raised(("KeyError",), "no such op")),
    )
    findings = (
        Finding("capture", "empty", "lowered", expected="a graph"),
        Finding("stack_trace", "missing", "step 2, a/b?", graph="forward", node="n"),
    )
    cell = Cell("m.py:f", "flow-lower", Status.FAILED, findings, stages=stages, remark="ran twice")
    page = show(report_of(cell))
    expect(page.locator("#overview")).to_contain_text("m.py:f [flow-lower]: ran twice")
    page.locator(".example").first.click()
    expect(page.locator("#notice")).to_have_text("ran twice")
    assert facts(page, ".finding")["expected"] == "a graph"  # it has no node to be shown at
    notices = page.locator(".pane .notice").all_text_contents()
    assert len(notices) == 3
    assert "no file" in notices[0] and "should hold a graph" in notices[1]
    assert "KeyError: no such op" in notices[2]
    press(page, "n")
    page.reload()
    expect(pane(page, "step 2, a/b?").locator(CHOSEN)).to_be_visible()
    press(page, "ArrowLeft")
    page.reload()
    expect(page.locator(".pane").nth(1).locator(CHOSEN)).to_be_visible()
    find(page, "no such words")
    expect(page.locator("#unfound")).to_have_text("Not found")


def test_a_long_list_of_causes_scrolls_to_the_finding(show):
    findings = tuple(Finding("expect", "wrong", message=f"fact {n}") for n in range(20))
    page = show(report_of(Cell("a", "probe", Status.FAILED, findings)), "a/probe")
    expect(page.locator(".cause").last).not_to_be_in_viewport()
    press(page, "p")
    expect(page.locator(".finding")).to_contain_text("20 of 20")
    expect(page.locator(".cause").last).to_be_in_viewport(ratio=0.9)


def test_the_two_lists_of_an_older_report_become_frames(show):
    (cell,) = large_report(20).cells
    lines = ["x = step_0(x) (line 1)", "x = step_1(x) (line 2)"]
    finding = Finding("stack_trace", "missing", "joint", expected=lines, actual=lines[1:])
    report = report_of(replace(cell, findings=(finding,)))
    assert show(report, "large/aot_joint").locator(".frame").all_text_contents() == [
        "- project/model.py:1  x = step_0(x)",
        "  project/model.py:2  x = step_1(x)",
    ]
    assert "- x = step_0(x)  (line 1)\n      x = step_1(x)  (line 2)" in format_summary(report)
