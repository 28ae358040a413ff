"""The HTML report of a real audit of a transformer with adapters, at 1280 by 720."""

import os
import re
import shlex

import pytest
from browsing import CHOSEN, expect, facts, find, pane, press, related

from conformance.judge.tying.origins import SENTENCES
from conformance.report.json_file import read_report

MODEL = """
import torch
from adapters.lora import Adapted
from torch import nn


def rotate_half(x):
    first, second = x.chunk(2, dim=-1)

    return torch.cat((-second, first), dim=-1)


def never_called(x):
    return x.cos()


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q_proj, self.v_proj = Adapted(nn.Linear(8, 8)), Adapted(nn.Linear(8, 8))
        self.k_proj = nn.Linear(8, 8)

    def forward(self, x):
        query = rotate_half(self.q_proj(x))
        scores = query @ self.k_proj(x).transpose(-1, -2)
        return scores.softmax(-1) @ self.v_proj(x)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.self_attn, self.input_layernorm = Attention(), nn.LayerNorm(8)

    def forward(self, x):
        normed = self.input_layernorm(x)
        attended = self.self_attn(normed)
        return x + attended


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Layer(), Layer()])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x.erf()


def build():
    inner = nn.Sequential()
    inner.add_module("language_model", Decoder())
    model = nn.Sequential()
    model.add_module("base_model", inner)
    return model, (torch.randn(2, 4, 8),)
"""
LORA = """
from torch import nn


class Adapted(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base_layer = base.requires_grad_(False)
        self.lora_A, self.lora_B = nn.Linear(8, 2, bias=False), nn.Linear(2, 8, bias=False)

    def forward(self, x):
        update = self.lora_B(self.lora_A(x))
        return self.base_layer(x) + update * 0.5
"""
PASSES = """
def rename_modules(module):
    for node in module.graph.nodes:
        if node.op.startswith("call") and (stack := node.meta.get("nn_module_stack")):
            node.meta["nn_module_stack"] = {
                key: (path + "._fsdp_wrapped_module._checkpoint_wrapped_module", kind)
                for key, (path, kind) in stack.items()
            }


def forget_softmax(module):
    for node in module.graph.nodes:
        if "softmax" in node.name:
            node.meta.pop("stack_trace")
            node.meta.pop("source_fn_stack")
"""
ARGUMENTS = (
    *("audit", "model.py:build", "--backend=aot_eager", "--json=run.json", "--html=run.html"),
    *(f"--pipeline={name}" for name in ("dynamo", "export_nonstrict", "aot_joint", "inductor")),
    "--pass=dynamo:captured=passes.py:rename_modules",
    "--pass=dynamo:captured=passes.py:forget_softmax",
    "--pass=aot_joint:captured=passes.py:forget_softmax",
)
DYNAMO, INDUCTOR = "model.py:build/dynamo", "model.py:build/inductor"


def line_of(text):
    return next(n for n, line in enumerate(MODEL.lstrip().split("\n"), 1) if text in line)


@pytest.fixture(scope="session")
def audited(run_once):
    files = {"model.py": MODEL, "passes.py": PASSES, "env/site-packages/adapters/lora.py": LORA}
    path = os.pathsep.join(filter(None, ["env/site-packages", os.environ.get("PYTHONPATH")]))
    return run_once("audited", files, ARGUMENTS, 1, PYTHONPATH=path)


@pytest.fixture
def cells(audited):
    return {cell.pipeline: cell for cell in read_report(audited / "run.json").cells}


@pytest.fixture
def opened(visit, audited):
    return lambda address="": visit(audited / "run.html", address)


def test_the_first_page_lists_the_terminals_causes_new_ones_first(opened, audited, cells):
    page = opened()
    rows = page.locator("#all-causes .example")
    marks = rows.locator(".badge").all_text_contents()
    assert marks[:2] == ["new", "new"] and set(marks[2:]) == {"known"}
    printed = (audited / "printed").read_text(encoding="utf-8")
    causes = re.findall(r"\((\d+ findings) in .*\n  culprit:  (.*)", printed)
    counts, names = (rows.locator(each).all_text_contents() for each in (".count", "code"))
    assert list(zip(counts, names, strict=True))[:2] == causes
    assert names[:2] == ["rename_modules (passes.py:4)", "forget_softmax (passes.py:14)"]
    assert "source_fn, stack_trace missing at pass:forget_softmax" in rows.nth(1).inner_text()
    assert sum(int(each.split()[0]) for each in counts) == sum(
        len(cell.findings) for cell in cells.values()
    )
    rows.nth(1).click()
    expect(page.locator(CHOSEN)).to_contain_text("softmax")
    assert facts(page, ".finding")["culprit"] == names[1]


def test_the_address_holds_a_node_and_the_title_names_it(opened):
    page = opened(INDUCTOR)
    find(page, "= torch.cat(")
    find(page, f"model.py:{line_of('x.erf()')}")
    press(page, "ArrowRight", "ArrowRight")
    page.get_by_role("button", name="kernels", exact=True).click()
    assert page.title().startswith("erf in post_grad · model.py:build [inductor]")
    sent = opened(page.url.partition("#")[2])
    page.reload()
    for each in (page, sent):
        expect(pane(each, "post_grad").locator(CHOSEN)).to_contain_text("aten.erf")
        expect(pane(each, "kernels")).to_be_hidden()
    assert sent.title() == page.title()
    page.go_back()
    expect(pane(page, "kernels")).to_be_visible()
    page.go_back()
    expect(page.locator(CHOSEN)).to_contain_text("torch.cat")
    page.go_forward()
    expect(page.locator(CHOSEN)).to_contain_text("aten.erf")


def test_the_address_holds_the_filters_and_they_clear_at_once(opened):
    page = opened()
    matching = page.locator("#matching")
    page.get_by_role("button", name="2 failed").click()
    page.get_by_label("Filter cases").press_sequentially("build")
    page.locator("#pipeline").select_option("dynamo")
    page.reload()
    expect(matching).to_have_text("1 of 5 cells")
    assert page.title().startswith("build, failed, dynamo · ")
    page.locator("#cases a:visible").click()
    page.get_by_role("link", name="All cases").click()
    expect(page.get_by_label("Filter cases")).to_be_visible()
    expect(matching).to_have_text("1 of 5 cells")
    page.get_by_role("button", name="Clear filters").click()
    assert (matching.inner_text(), page.url.partition("#")[2]) == ("5 of 5 cells", "")
    page.go_back()
    expect(page.locator("#pipeline")).to_have_value("dynamo")
    assert matching.inner_text() == "1 of 5 cells"


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("model.py:gone/dynamo", "no cell model.py:gone/dynamo"),
        ("cut%E6", "no cell cut"),
        (f"{DYNAMO}?pane=captured&row=forward/gone", "no row forward/gone in captured"),
        (f"{DYNAMO}?finding=9999", "no finding 9999"),
    ],
)
def test_an_address_that_leads_nowhere_says_so(opened, address, said):
    expect(opened(address).get_by_text(said)).to_be_visible()


def test_fields_are_red_where_unexplained_and_amber_where_known(opened):
    page = opened()
    header = page.locator("#fields thead th").all_text_contents()

    def share(stage, field):
        row = page.locator("#fields tr", has=page.get_by_text(stage, exact=True))
        return row.locator("th, td").nth(header.index(field)).locator("span")

    def colour(element):
        return element.evaluate("each => getComputedStyle(each).color")

    red, amber = (colour(page.locator(f".example .{each}").first) for each in ("new", "known"))
    assert red != amber
    assert colour(share("dynamo:pass:rename_modules", "module_stack")) == red
    assert colour(share("dynamo:pass:forget_softmax", "module_stack")) == red  # inherited
    assert colour(share("export_nonstrict:captured", "stack_trace")) == amber
    assert colour(share("export_nonstrict:decomposed", "stack_trace")) == amber
    assert share("dynamo:captured", "module_stack").count() == 0


# Whether all of an element is inside every box that could cut it off.
IS_WHOLE = """selector => {
  const element = document.querySelector(selector), box = element.getBoundingClientRect();
  for (let outer = element.parentElement; outer; outer = outer.parentElement) {
    const limit = outer.getBoundingClientRect();
    if (box.top < limit.top - 1 || box.bottom > limit.bottom + 1) return false;
  }
  return box.height > 0 && box.bottom <= innerHeight && element.scrollWidth <= element.clientWidth;
}"""


def test_n_shows_each_finding_whole_with_its_number_and_the_list_follows(opened, cells):
    findings = cells["dynamo"].findings
    assert len(findings) > 40 and max(len(str(each.actual)) for each in findings) > 600
    page, seen = opened(DYNAMO), []
    for number in range(1, len(findings) + 1):
        assert page.locator("#position").inner_text() == f"{number} of {len(findings)}"
        for part in (".finding", CHOSEN, '.cause[aria-selected="true"]'):
            assert page.evaluate(IS_WHOLE, part), (number, part)
        shown = facts(page, ".finding")
        stage = re.search(r" at \S+", page.locator(".finding b").inner_text())[0]
        assert stage in page.locator('.cause[aria-selected="true"]').inner_text()
        assert page.locator(".chosen").evaluate("each => each.scrollTop") == 0
        page.locator(".chosen").evaluate("each => { each.scrollTop = 50 }")
        seen.append(shown.get("expected") or page.locator("del code").last.text_content())
        press(page, "n")
    assert sorted(seen) == sorted(str(each.expected) for each in findings)
    assert page.locator("#position").inner_text().startswith("1 of")


def test_the_source_is_the_functions_that_ran_under_a_file_name_that_stays(opened):
    page = opened(INDUCTOR)
    source = pane(page, "source")
    find(page, "never_called")
    expect(page.locator("#unfound")).to_have_text("Not found")
    find(page, f"model.py:{line_of('x.cos()')}")
    expect(page.locator("#unfound")).to_have_text("No function that ran has that line")
    find(page, "lora.py:12")
    assert "self.base_layer(x) + update" in source.locator(CHOSEN).inner_text()
    assert facts(page, ".chosen")["line"] == "adapters/lora.py:12"
    page.set_viewport_size({"width": 1280, "height": 2000})
    expect(source.locator(".heading")).to_have_text(
        [
            "model.py rotate_half",
            "model.py Attention.forward",
            "model.py Layer.forward",
            "model.py Decoder.forward",
            "passes.py rename_modules",
            "passes.py forget_softmax",
            "lora.py Adapted.forward",
        ]
    )
    page.set_viewport_size({"width": 1280, "height": 520})
    source.evaluate("list => { list.scrollTop = 7 * 20 }")  # inside the second function
    expect(source.locator(".within")).to_have_text("model.py Attention.forward")
    assert source.locator(".within").bounding_box()["y"] == source.bounding_box()["y"]


def test_rows_show_the_part_of_a_name_that_differs(opened, cells):
    page = opened(INDUCTOR)
    page.set_viewport_size({"width": 1280, "height": 3000})
    rows = pane(page, "pre_grad").locator(".node")
    nodes = [node for _, node in cells["inductor"].stages[0].nodes()]
    expect(rows).to_have_count(len(nodes))
    notes = rows.locator(".note")
    assert len(set(notes.all_text_contents())) == len({str(n.annotation) for n in nodes} - {"{}"})
    assert "…1…v_proj.lora_B" in notes.all_text_contents()
    assert notes.evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
    weight = rows.locator("b", has_text="…1…v_proj.lora_B.weight")
    limit = rows.first.bounding_box()
    assert weight.bounding_box()["x"] + weight.bounding_box()["width"] < limit["x"] + limit["width"]
    find(page, "language_model.layers.1.self_attn.v_proj.lora_B.weight")
    assert page.locator(f"{CHOSEN} b").inner_text() == weight.inner_text()


def test_a_stage_with_no_graph_says_why(opened, cells):
    page = opened("model.py:build/backend-aot_eager")
    (empty,) = (each.name for each in cells["backend-aot_eager"].stages if not each.graphs)
    notice = page.locator(".pane", has=page.get_by_role("heading", name=empty)).locator(".notice")
    expect(notice).to_contain_text("makes no graph")


def test_a_line_leads_to_its_kernel_and_the_kernel_back(opened):
    page = opened(INDUCTOR)
    find(page, f"model.py:{line_of('x.erf()')}")
    assert "erf" in related(page, "post_grad")
    kernel, *_ = related(page, "kernels")
    assert "erf" in kernel
    press(page, "ArrowRight", "ArrowRight", "ArrowRight")
    find(page, "erf(")
    assert pane(page, "kernels").locator(f".code{CHOSEN}").count() == 1
    lines = pane(page, "source").locator(".relative .text").all_text_contents()
    assert "    return x.erf()" in lines
    assert not any("softmax" in each for each in lines)
    press(page, "Home")
    find(page, kernel)
    page.locator("#lineage").get_by_role("button", name=f"model.py:{line_of('x.erf()')}").click()
    assert "x.erf()" in pane(page, "source").locator(CHOSEN).inner_text()


def test_the_panel_lists_a_lines_nodes_and_kernels_and_each_leads_there(opened):
    page = opened(INDUCTOR)
    find(page, f"model.py:{line_of('x.erf()')}")
    listed = facts(page, "#relatives")
    assert (listed["pre_grad"], listed["post_grad"]) == ("erf", "erf")
    assert listed["kernels"] == related(page, "kernels")[0]
    assert listed["kernels, bwd"].startswith("cpp_fused")
    last = listed["post_grad, bwd"].split(", ")[-1]
    assert last not in related(page, "post_grad")  # it is far below the forward node
    page.locator("#relatives").get_by_role("button", name=last, exact=True).click()
    expect(pane(page, "post_grad").locator(CHOSEN)).to_be_in_viewport()
    assert page.locator(f"{CHOSEN} b").inner_text() == last


def test_a_long_list_of_a_lines_nodes_unfolds(opened, cells):
    page = opened(INDUCTOR)
    find(page, "lora.py:11")
    while (more := page.locator("#relatives").get_by_role("button", name=" more")).count():
        more.first.click()
    listed = facts(page, "#relatives")
    nodes = (node for _, node in cells["inductor"].stages[1].nodes())
    frames = filter(None, (node.true_frame or node.frame for node in nodes))
    count = sum(each.text.startswith("update = ") for each in frames)
    assert len(f"{listed['post_grad']}, {listed['post_grad, bwd']}".split(", ")) == count > 24


def test_the_line_stays_in_another_pipeline(opened):
    page = opened(INDUCTOR)
    find(page, f"model.py:{line_of('x.erf()')}")
    press(page, "ArrowRight")  # a node stands for its line
    for name, stage in (("aot_joint", "joint"), ("dynamo", "captured")):
        page.locator("#siblings").get_by_role("link", name=name).click()
        expect(page.locator("#siblings [aria-current]")).to_have_text(name)
        expect(pane(page, "source").locator(CHOSEN)).to_contain_text("x.erf()")
        assert facts(page, "#relatives")[stage] == "erf"


def test_a_backward_node_leads_to_its_kernel_which_torch_maps_to_nothing(opened):
    page = opened(INDUCTOR)
    find(page, f"model.py:{line_of('x.erf()')}")
    press(page, "ArrowRight", "ArrowRight", "R")  # round the end, to the last relative
    assert page.locator(f"{CHOSEN} .gutter").inner_text() == "bwd"
    node = page.locator(f"{CHOSEN} b").inner_text()
    page.locator("#relatives button").first.click()
    assert pane(page, "kernels").locator(f"{CHOSEN} .gutter").inner_text() == "bwd"
    said = facts(page, ".chosen")
    assert node in said["post_grad"].split("  ")[0].split(", ")
    assert f"model.py:{line_of('x.erf()')}" in said["source"].split(", ")
    assert said["torch's mapping"] == "names no node"


def test_a_line_that_calls_a_submodule_has_the_nodes_and_kernels_of_the_call(opened):
    page = opened(INDUCTOR)
    find(page, f"model.py:{line_of('self.self_attn(normed)')}")
    while (more := page.locator("#relatives").get_by_role("button", name=" more")).count():
        more.first.click()
    listed = facts(page, "#relatives")
    nodes = listed["pre_grad"].split(", ")
    assert {"softmax", "softmax#2", "cat", "linear"} <= set(nodes)
    assert not {"erf", "layer_norm"} & set(nodes)
    assert "softmax" in listed["kernels"] and "softmax" in listed["kernels, bwd"]


def test_the_culprits_statement_is_shown_and_found(opened):
    page = opened("model.py:build/aot_joint")
    page.locator(".finding").get_by_role("button", name="node.meta.pop(").click()
    expect(pane(page, "source").locator(CHOSEN)).to_contain_text("node.meta.pop(")
    find(page, "passes.py:13")
    assert 'pop("stack_trace")' in pane(page, "source").locator(CHOSEN).inner_text()


def test_find_leads_from_a_line_of_torch_to_the_finding_that_blames_it(opened, cells):
    page = opened("model.py:build/export_nonstrict")
    culprit = cells["export_nonstrict"].findings[-1].culprit
    find(page, f"{culprit.file}:{culprit.line}")
    assert facts(page, ".finding")["culprit"] == str(culprit)
    assert page.locator("#unfound").inner_text() == ""


def test_a_finding_shows_its_culprit_and_its_lineage(opened, cells):
    page = opened("model.py:build/aot_joint")
    culprit, shown = cells["aot_joint"].findings[0].culprit, facts(page, ".finding")["culprit"]
    assert shown.startswith(f"{culprit.function} (") and shown.endswith(f".py:{culprit.line})")
    assert facts(page, "#lineage") == {
        "called from": f"model.py:{line_of('x = layer(x)')}, model.py:{line_of('attended =')}",
        "source": f"model.py:{line_of('scores.softmax')}",
        "captured": f"softmax  {SENTENCES['aligned']}",
        "pass:forget_softmax": f"softmax  {SENTENCES['kept']}",
    }
    press(page, "ArrowRight")
    find(page, "_softmax_backward_data")
    assert SENTENCES["differentiated"] in facts(page, "#lineage")["joint"]
    page.locator("#lineage").get_by_role("button", name="softmax").first.click()
    expect(pane(page, "captured").locator(CHOSEN)).to_contain_text("softmax")


def test_text_in_a_pane_can_be_selected_and_copied(opened):
    page = opened(INDUCTOR)
    find(page, f"model.py:{line_of('def rotate_half')}")
    first, last = (
        pane(page, "source").locator(".text", has_text=each).bounding_box()
        for each in ("def rotate_half", "return torch.cat")
    )
    page.mouse.move(first["x"] + 1, first["y"] + 10)
    page.mouse.down()
    page.mouse.move(last["x"] + 72, last["y"] + 10, steps=4)  # to the end of `return`
    page.mouse.up()
    pane(page, "source").evaluate("list => { list.scrollTop = 9999 }")
    expect(pane(page, "source").get_by_text("update * 0.5")).to_be_in_viewport()
    page.evaluate("document.body.append(document.createElement('textarea'))")
    press(page, "ControlOrMeta+c")
    page.locator("textarea").press("ControlOrMeta+v")
    pasted = page.locator("textarea").input_value()
    assert len(pasted.split("\n")) == 4 and "    return" in pasted
    assert pasted in MODEL


def test_each_list_of_causes_is_one_tab_stop(opened):
    page = opened()
    focused = page.locator(":focus")
    press(page, "Tab")
    expect(focused).to_contain_text("rename_modules")
    press(page, "ArrowDown", "Tab")
    expect(page.get_by_label("Filter cases")).to_be_focused()
    press(page, "Shift+Tab")
    expect(focused).to_contain_text("forget_softmax")
    press(page, "ArrowUp", "Enter")
    expect(page.locator(CHOSEN)).to_be_visible()
    page.locator("#toggles button").last.focus()
    press(page, "Tab", "ArrowDown")
    assert "at pass:forget_softmax" in page.locator(".finding").inner_text()
    press(page, "Tab")
    expect(pane(page, "source")).to_be_focused()
    press(page, "Escape")
    expect(focused).to_contain_text("rename_modules")


def test_a_cell_shows_the_whole_command_that_runs_it_again(opened, audited):
    page = opened(DYNAMO)
    command = page.locator("#rerun").inner_text()
    assert shlex.split(command)[:3] == ["conformance", "audit", "model.py:build"]
    assert f"rerun: {command}\n" in (audited / "printed").read_text(encoding="utf-8")
    assert page.evaluate(IS_WHOLE, "#rerun")
