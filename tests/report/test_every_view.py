"""What the page, the terminal, Markdown and JUnit all say of real strict runs."""

import html
import os
from xml.etree import ElementTree

import pytest
from browsing import CHOSEN, expect, facts, pane
from support import REPOSITORY, conformance, write

from conformance.report.json_file import read_report
from conformance.report.wording import list_evidence

LIBRARY = """
import functools


def clipped(x):
    return x.clamp(-3, 3)


def guarded(forward):
    @functools.wraps(forward)
    def wrapper(self, x):
        return forward(self, clipped(x)).nan_to_num()

    return wrapper


def scaled(forward):
    def inner(self, *args):
        return forward(self, *(each.tanh() for each in args))

    return inner
"""
MODEL = """
import torch
from guards import guarded, scaled


def doubled(x):
    return x + x


def own(forward):
    def wrapper(*args):
        return forward(*args).cos()

    return wrapper


class Block(torch.nn.Module):
    @guarded
    @own
    def forward(self, x):
        return doubled(x)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()

    @scaled
    def forward(self, x):
        hidden = self.block(x)
        return hidden.sin()


def build():
    return Net(), (torch.randn(3),)
"""
PASSES = """
import torch
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

aten = torch.ops.aten


def add_to_mul(module):
    with GraphTransformObserver(module, "add_to_mul"):
        torch.fx.replace_pattern(
            module, lambda x: aten.add.Tensor(x, x), lambda x: aten.mul.Tensor(x, 2)
        )


def forget(module):
    for node in module.graph.nodes:
        if node.name in ("clamp", "nan_to_num", "tanh", "cos"):
            del node.meta["torch_fn"], node.meta["source_fn_stack"]


def misplace(module):
    nodes = {node.name: node for node in module.graph.nodes}
    nodes["sin"].meta["stack_trace"] = nodes["clamp"].meta["stack_trace"]
"""
OUTPUTS = ("--strict", "--json=run.json", "--html=run.html", "--markdown=run.md", "--junit=run.xml")
STRICT, NONSTRICT = "model.py:build/export_strict", "model.py:build/export_nonstrict"


def run_in(folder, *arguments, **environment):
    ran = conformance(*arguments, *OUTPUTS, cwd=folder, **environment)
    assert ran.returncode == 1, ran.stdout + ran.stderr
    write(folder / "printed", ran.stdout)
    return folder


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strict")
    write(folder / "model.py", MODEL)
    write(folder / "passes.py", PASSES)
    packages = write(folder / "env/site-packages/guards.py", LIBRARY).parent
    path = os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")]))
    passes = ("forget", "misplace", "add_to_mul")
    return run_in(
        folder,
        *("audit", "model.py:build", "--pipeline=export_strict", "--pipeline=export_nonstrict"),
        *(f"--pass=export_strict:captured=passes.py:{each}" for each in passes),
        PYTHONPATH=path,
    )


def texts(folder):
    """What a reader sees of the terminal, of Markdown and of JUnit."""
    failures = ElementTree.parse(folder / "run.xml").iter("failure")
    return [
        (folder / "printed").read_text(encoding="utf-8"),
        html.unescape((folder / "run.md").read_text(encoding="utf-8")),
        "\n".join(f"{each.get('message')}\n{each.text}" for each in failures),
    ]


def test_a_strict_run_fails_and_names_the_defect(visit, tmp_path):
    case = REPOSITORY / "cases/mutations/annotated_row_view.py"
    run_in(tmp_path, "run", case, "-n0", "--pipeline=aot_joint", "--no-snapshots")
    page = visit(tmp_path / "run.html")
    expect(page.locator("#causes-title")).to_contain_text(
        "0 new, 1 known, which fail with --strict"
    )
    expect(page.locator("#cases a")).to_have_text("failed")
    page.locator(".example", has_text="copy-loses-metadata").click()
    expect(page.locator(".cause code")).to_have_text("copy-loses-metadata")
    summary = read_report(tmp_path / "run.json").defects["copy-loses-metadata"]
    assert facts(page, ".finding")["defect"] == f"copy-loses-metadata: {summary}"
    for text in texts(tmp_path):
        assert text.count(" [copy-loses-metadata]") == 1 and "New findings" not in text
    assert texts(tmp_path)[2].startswith("not excused with --strict: copy-loses-metadata\n")


def test_a_strict_audit_tells_its_new_causes_from_the_known_ones(visit, audited):
    page, report = visit(audited / "run.html"), read_report(audited / "run.json")
    assert page.locator("#cases a").all_text_contents() == ["failed", "failed"]
    new, unexcused, known = (
        page.locator(f".example:has(.{mark}) code").all_text_contents()
        for mark in ("new", "unexcused", "known")
    )
    assert [each.split()[0] for each in new] == ["forget", "misplace"]
    assert [name.split()[0] for name in unexcused] == ["add_to_mul"]
    assert {*report.defects} - {*known} == {"replace-pattern-drops-metadata"}  # the pass called it
    for text in texts(audited):
        assert all(text.count(f" [{slug}]") == 1 for slug in known)
    assert "New findings: 5, from 2 causes" in texts(audited)[0]


def test_a_users_pass_is_called_theirs(visit, audited):
    page = visit(audited / "run.html")
    page.locator(".example", has_text="known defect replace-pattern-drops-metadata").click()
    expect(page.locator(".finding")).to_contain_text("(your pass add_to_mul)")
    for text in (page.locator("#causes").inner_text(), *texts(audited)):
        assert "(your pass add_to_mul)" in text and "Inductor" not in text


def test_a_finding_in_a_library_names_the_nearest_line_of_the_model(audited):
    cell = read_report(audited / "run.json").cells[0]
    shown = {
        finding.node: dict(list_evidence(finding, values=False))
        for finding in cell.findings
        if finding.stage == "pass:forget"
    }
    assert shown["clamp"]["source"] == "return x.clamp(-3, 3)  (guards.py:5)"
    for node in ("clamp", "nan_to_num"):
        assert shown[node]["caller"].startswith("hidden = self.block(x)  (")
    assert "caller" not in shown["cos"] and "caller" not in shown["tanh"]


def test_a_wrong_stack_trace_is_frames_with_the_difference_marked(visit, audited):
    page = visit(audited / "run.html")
    page.locator(".example", has_text="misplace").click()
    expect(page.locator(".frame")).to_have_text(
        [
            "  guards.py:18 in inner  return forward(self, *(each.tanh() for each in args))",
            "- model.py:31 in forward  return hidden.sin()",
            "+ model.py:30 in forward  hidden = self.block(x)",
            "+ guards.py:11 in wrapper  return forward(self, clipped(x)).nan_to_num()",
            "+ guards.py:5 in clipped  return x.clamp(-3, 3)",
        ]
    )
    assert [page.locator(f"{tag}.frame").count() for tag in ("del", "ins")] == [1, 3]
    page.locator("del").get_by_role("button").click()
    expect(pane(page, "source").locator(CHOSEN)).to_contain_text("hidden.sin()")
