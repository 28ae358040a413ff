"""Two causes never have the same title, and a pass is called by its owner."""

import html
import re
from xml.etree import ElementTree

import pytest
from browsing import expect
from msgspec.structs import replace
from sample_reports import report_of

from conformance.data.results import Cell, Finding, Status
from conformance.data.trace import Culprit
from conformance.report.junit import to_junit
from conformance.report.markdown import to_markdown
from conformance.report.summary import format_summary
from conformance.report.wording import describe_finding

LOST = Finding("stack_trace", "missing", "joint", "sin")
RAISED = Finding("capture", "raised", "joint")
LONG = "Error: " + "the same words " * 20


def by(file, function="fuse", finding=LOST):
    return replace(finding, culprit=Culprit(file, function, 1))


# Pairs of causes with one headline, and what tells the second from the first.
ALIKE = [
    (by("torch/a.py"), by("torch/a.py", "fold"), "by fold"),
    (by("torch/a.py"), by("torch/b.py"), "torch/b.py"),
    (replace(RAISED, actual="Failed:\nfirst"), replace(RAISED, actual="Failed:\nlast"), "last"),
    (replace(RAISED, actual=f"{LONG}first"), replace(RAISED, actual=f"{LONG}last"), "words last"),
    (replace(LOST, message="Node('a')"), replace(LOST, message="Node('b')"), "Node('b')"),
    (replace(LOST, pattern="a"), replace(LOST, pattern="b"), "(2 of 2)"),
]


@pytest.mark.parametrize(("first", "second", "difference"), ALIKE)
def test_causes_with_one_headline_are_told_apart_in_every_view(show, first, second, difference):
    report = report_of(Cell("m", "aot_joint", Status.FAILED, (first, second)))
    page, start = show(report), re.escape(describe_finding(first))
    views = [
        page.locator(each).all_text_contents()
        for each in (".example .badge ~ :last-child > span", '[label="cause"] option')
    ]
    page.locator(".example").first.click()
    expect(page.locator(".cause")).to_have_count(2)
    views.append(page.locator(".cause .dim").all_text_contents())
    failure = ElementTree.fromstring(to_junit(report)).findtext(".//failure")
    for text in (format_summary(report), html.unescape(to_markdown(report)), failure):
        views.append(re.findall(rf"({start}.*?)(?: \(1 finding.*)?$", text, re.MULTILINE))
    for one, other in views:
        assert other.endswith(difference) and not one.endswith(difference)


def test_snapshots_and_errors_are_told_apart_by_their_case_and_their_end(show):
    changed = [
        Cell(name, "dynamo", Status.FAILED, (Finding("snapshot", "changed", message=name),))
        for name in "ab"
    ]
    broken = [Cell(name, "eager", Status.ERROR, reason=f"1\n2\n3\n4\n{name}Error") for name in "ab"]
    page = show(report_of(*changed, *broken))
    assert page.locator('[label="cause"] option').all_text_contents() == [
        *("snapshot changed, in a", "snapshot changed, in b"),
        *("1 2 3, aError", "1 2 3, bError"),
    ]


@pytest.mark.parametrize(
    ("stage", "name", "file", "said"),
    [
        ("post_grad", "pattern_matcher", "torch/_inductor/pattern_matcher.py", "Inductor pass"),
        ("post_grad", "post_grad_custom_post_pass", "torch/fx/subgraph_rewriter.py", "your pass"),
        ("post_grad", "fuse", "/project/passes.py", "your pass"),
        ("lowered", "fuse", "torch/_inductor/pattern_matcher.py", "your pass"),
        ("pass:fuse", "fuse", "torch/_inductor/fx_passes/post_grad.py", "your pass"),
        ("partitioned", "partitioner", "torch/_functorch/partitioners.py", "pass"),
    ],
)
def test_a_pass_is_inductors_only_if_inductor_brought_it(stage, name, file, said):
    finding = replace(by(file), stage=stage, inductor_pass=name)
    assert describe_finding(finding).endswith(f" ({said} {name})")
