"""What was chosen stays in sight and in focus, in real Chromium at 1280 by 720."""

import re

import pytest
from browsing import CHOSEN, expect, facts, pane, press, related
from msgspec.structs import replace
from sample_reports import format_1, large_report, report_of

from conformance.data.results import Cell, Finding, Status
from conformance.data.trace import Frame, Graph, GraphNode, KernelMap, Launch, Stage

LAPTOP = (1280, 720)
# Whether the element is what one sees at both of its ends, with nothing over it.
IS_SEEN = """element => {
  const { left, right, top } = element.getBoundingClientRect();
  const ends = [left + 9, right - 9].map((x) => document.elementFromPoint(x, top + 9));
  return ends.every((each) => element.contains(each));
}"""


def with_stages(count):
    """A cell of that many stages, with a finding in the last."""
    (cell,) = large_report(20).cells
    stages = tuple(replace(cell.stages[0], name=f"step{number}") for number in range(count))
    findings = (replace(cell.findings[0], stage=stages[-1].name),)
    return replace(cell, stages=stages, findings=findings)


def crowded():
    """More causes, cases and pipelines than fit the screen."""
    cells = (
        Cell(f"case{n}", f"backend-number_{n % 20}", Status.FAILED, (Finding(f"rule{n}", "wrong"),))
        for n in range(60)
    )
    return report_of(*cells, Cell("last", "symbolic", Status.PASSED), notes=("a", "b", "c"))


def test_five_panes_fit(show):
    page = show(report_of(with_stages(4)), "large/aot_joint", LAPTOP)
    assert [each.evaluate(IS_SEEN) for each in page.locator(".pane").all()] == [True] * 5


def test_of_more_panes_the_chosen_one_and_the_source_are_in_sight(show):
    page = show(report_of(with_stages(9)), "large/aot_joint", LAPTOP)
    for number in reversed(range(9)):
        expect(pane(page, f"step{number}")).to_be_focused()
        assert pane(page, f"step{number}").evaluate(IS_SEEN)
        assert pane(page, "source").evaluate(IS_SEEN)
        press(page, "ArrowLeft")
    page.get_by_role("button", name="step7", exact=True).dblclick()
    assert pane(page, "step7").evaluate(IS_SEEN)


@pytest.mark.parametrize(
    "choose",
    [
        lambda page: press(page, "/", *"last"),
        lambda page: page.locator("#pipeline").select_option("symbolic"),
        lambda page: page.get_by_role("button", name="1 passed").click(),
        lambda page: page.locator(".where").nth(9).click(),
    ],
    ids=["words", "pipeline", "status", "cause"],
)
def test_a_filters_match_is_in_sight(show, choose):
    page = show(crowded(), size=LAPTOP)
    expect(page.locator("#cases a").first).not_to_be_in_viewport()
    choose(page)
    for _ in ("as chosen", "reloaded"):
        expect(page.locator("#matching")).to_have_text("1 of 61 cells")
        expect(page.locator("#cases a:visible")).to_be_in_viewport(ratio=0.99)
        page.reload()


def test_a_filter_survives_a_reload_in_a_cell_and_esc(show):
    page = show(format_1(), size=LAPTOP)
    press(page, "/", *"row", "Escape", "Enter")
    expect(page.locator(CHOSEN)).to_be_visible()
    press(page, "ArrowLeft", "n")
    page.reload()
    expect(page.locator(CHOSEN)).to_be_visible()
    press(page, "Escape")
    expect(page.locator("#cases a:focus")).to_be_visible()
    press(page, "Escape", "/", "Escape")
    assert page.get_by_label("Filter cases").input_value() == "row"
    assert page.locator("#matching").inner_text() == "1 of 3 cells"


def mixed_cells():
    (cell,) = large_report(20).cells
    return report_of(
        cell,
        Cell("large", "dynamo", Status.ERROR, reason="It crashed."),
        replace(cell, pipeline="inductor", findings=(Finding("outputs", "wrong"),)),
        Cell("large", "probe", Status.PASSED),
    )


@pytest.mark.parametrize(
    ("pipeline", "focused"),
    [("aot_joint", ".list"), ("dynamo", "#notice"), ("inductor", "#causes"), ("probe", "#back")],
)
def test_a_cell_opens_with_the_focus_in_it(show, pipeline, focused):
    page = show(mixed_cells(), size=LAPTOP)
    page.locator(f'#cases a[data-pipeline="{pipeline}"]').click()
    expect(page.locator(f"#cell {focused}:focus")).to_be_visible()
    page.reload()
    expect(page.locator(f"#cell {focused}:focus")).to_be_visible()


def test_the_line_is_handed_on_by_a_cell_that_has_no_source(show):
    page = show(mixed_cells(), "large/aot_joint", LAPTOP)
    pane(page, "source").get_by_text("step_0").click()
    page.get_by_role("link", name="dynamo").click()
    expect(page.locator("#notice")).to_have_text("It crashed.")
    page.get_by_role("link", name="inductor").click()
    expect(pane(page, "source").locator(CHOSEN)).to_contain_text("step_0")


def test_a_backward_node_lights_only_its_own_kernel_where_some_are_mapped(show):
    def graph(role, *ops):
        nodes = (GraphNode(op, "call", f"aten.{op}.default", call=n) for n, op in enumerate(ops))
        return Graph(role, role, tuple(nodes))

    kernels = (
        KernelMap("forward", ("ahead",), {"ahead:1": ("sin", "exp")}),
        KernelMap("backward", ("back", "lost"), {"back:2": ("cos",)}),
    )
    graphs = (graph("forward", "sin", "exp"), graph("backward", "cos", "mul"))
    stages = (Stage("post_grad", graphs=graphs), Stage("kernels", "post_grad", kernels=kernels))
    page = show(report_of(Cell("m", "inductor", Status.PASSED, stages=stages)), "m/inductor")
    pane(page, "post_grad").get_by_text("aten.cos").click()
    assert (related(page, "kernels"), facts(page, "#relatives")) == (
        ["back:2"],
        {"kernels": "back:2"},
    )
    pane(page, "post_grad").get_by_text("aten.mul").click()
    assert related(page, "kernels") == []
    assert facts(page, "#relatives") == {"kernels": "none"}
    expect(pane(page, "kernels").get_by_text("lost: no node is known")).to_be_visible()


def test_a_kernels_finding_chooses_its_call_and_names_nodes_as_the_rows_do(show):
    names = {"mm": "mm", "relu_7": "relu", "mm_1": "mm"}
    nodes = tuple(GraphNode(name, "call", f"aten.{op}.default") for name, op in names.items())
    mm, mapping = "extern_kernels.mm", {"mm:1": ("mm",), "mm:2": ("relu_7", "mm_1")}
    launches = (Launch(mm, "mm:1", (("mm",),)), Launch(mm, "mm:2", (("mm_1",),)))
    kernels = KernelMap("forward", kernel_to_post=mapping, launches=launches)
    stages = (
        Stage("post_grad", graphs=(Graph("forward", "forward", nodes),)),
        Stage("kernels", "post_grad", kernels=(kernels,)),
    )
    values = {"expected": ["mm_1"], "actual": ["mm_1", "relu_7"]}
    finding = Finding("kernel_nodes", "leaked", "kernels", mm, graph="forward", **values)
    cell = Cell("m", "inductor", Status.FAILED, (finding,), stages=stages)
    page = show(report_of(cell), "m/inductor")
    expect(page.locator(f"{CHOSEN} .text")).to_have_text("mm:2: mm#2")
    said = facts(page, "#inspector")
    assert (said["expected"], said["actual"]) == ("['mm#2']", "['mm#2', 'relu']")
    assert said["torch's mapping"] == "relu, mm#2"


def test_what_is_out_of_sight_is_counted(show):
    page = show(crowded(), size=LAPTOP)
    causes, pipelines = page.locator("#overview .hint").all()
    whole = "all => all.filter(li => li.getBoundingClientRect().bottom <= bottom + 4).length"
    box = page.locator("#all-causes").bounding_box()
    seen = page.locator("#all-causes li").evaluate_all(
        whole.replace("<= bottom", f"<= {box['y'] + box['height']}")
    )
    expect(causes).to_have_text(f"↓ {60 - seen} more causes")
    expect(causes).to_be_in_viewport()
    page.locator("#all-causes").evaluate("list => { list.scrollTop = 9999 }")
    expect(causes).to_have_text(re.compile(r"^↑ \d+ more causes$"))
    expect(pipelines).to_have_text(re.compile(r"^→ \d+ more pipelines$"))
    page.locator("#pipeline").select_option("symbolic")
    expect(pipelines).to_be_hidden()
    hint = show(report_of(with_stages(9)), "large/aot_joint", LAPTOP).locator("#cell .hint:visible")
    expect(hint).to_have_text("← 5 more stages")


def test_a_cell_that_is_opened_through_a_cause_opens_on_that_cause(show):
    findings = tuple(Finding(check, "wrong") for check in ("first", "second", "third"))
    page = show(report_of(Cell("m", "dynamo", Status.FAILED, findings)), size=LAPTOP)
    page.locator("#all-causes li", has_text="second").locator(".where").click()
    expect(page.get_by_role("button", name="Clear filters")).to_be_visible()
    page.locator("#cases a").click()
    expect(page.locator(".finding b")).to_have_text("new: second wrong")
    press(page, "Escape")
    page.locator("#topic").select_option("third")
    page.locator("#cases a").click()
    expect(page.locator(".finding b")).to_have_text("new: third wrong")


def test_a_long_missing_stack_shows_its_innermost_frame(show):
    (cell,) = large_report(20).cells
    stack = tuple(Frame("/project/model.py", n, "forward", f"call_{n}()") for n in range(1, 31))
    finding = replace(cell.findings[0], check="stack_trace", stack=stack)
    page = show(report_of(replace(cell, findings=(finding,))), "large/aot_joint", LAPTOP)
    expect(page.locator(".frame", has_text="call_30()")).to_be_in_viewport(ratio=0.9)


def test_at_a_phones_width_a_causes_name_has_room(show):
    page = show(format_1(), size=(390, 800))
    for name in page.locator("#all-causes code").all():
        assert name.bounding_box()["width"] > 300 and name.bounding_box()["height"] < 40
    assert page.evaluate("document.documentElement.scrollWidth") == 390
