"""The HTML report, in real Chromium."""

import os
import re
import shutil

import pytest
from sample_reports import CONTROLS, MARKUP, SPELLED, format_1, large_report, report_saying

from conformance.report.html import to_html

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
expect = playwright.expect

LINEAR = "annotations/linear_backward/inductor"
ROW_VIEW = "mutations/annotated_row_view/aot_joint"
CHOSEN = '.row[aria-selected="true"]'


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    executable = next(found, None)
    if executable is None:
        pytest.skip("needs Chromium on PATH")
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        # Chromium refuses to start its sandbox as root.
        yield driver.chromium.launch(executable_path=executable, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. The page must then load nothing else and log no error."""
    page = browser.new_page(viewport={"width": 1600, "height": 1200})
    path, problems = tmp_path / "report.html", []
    page.on("request", lambda each: each.url.startswith(path.as_uri()) or problems.append(each.url))
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)

    def open_report(report, cell=""):
        path.write_text(to_html(report), encoding="utf-8")
        page.goto(f"{path.as_uri()}#{cell}")
        expect(page.locator(CHOSEN if cell else "#matching")).not_to_be_empty()
        return page

    yield open_report
    page.close()
    assert problems == []


def pane(page, name):
    return page.get_by_role("listbox", name=name, exact=True)


def related(page, name):
    return pane(page, name).locator(".relative.node b").all_text_contents()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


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
    page.get_by_role("button", name="copy-loses-metadata").click()
    assert shown() == [ROW_VIEW]
    assert page.locator("#matching").inner_text() == "1 of 3 cells"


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
    assert "expected: {'pp_stage': 1}" in page.locator("#inspector").inner_text()
    press(page, "ArrowLeft")
    assert "mul_" in chosen.inner_text()
    press(page, "ArrowLeft")
    assert "row.mul_(2)" in chosen.inner_text()
    press(page, "ArrowDown")
    assert "return x + x" in chosen.inner_text()
    assert related(page, "joint") == ["add"]
    press(page, "n", "r")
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
    assert shown in page.locator("#defects td").all_text_contents()
    page.locator("#problems a").first.click()
    expect(page.locator(CHOSEN)).to_be_visible()
    assert page.locator("#case-name").text_content() == shown
    assert pane(page, "source").locator(".code .text").text_content() == shown
    assert page.locator(".note").text_content() == f"{{k: {shown}}}"
    assert f"actual:   {shown}" in page.locator("#inspector").text_content()
    page.go_back()
    page.locator("#problems a").last.click()
    expect(page.locator("#causes > pre")).to_be_visible()
    assert page.locator("#causes > pre").text_content() == f"{shown}.\n\n{shown}."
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
