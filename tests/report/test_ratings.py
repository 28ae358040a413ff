"""A known defect's harm, root and ways out: in its entry, in a report, and in every view."""

import html

import msgspec
import pytest
from msgspec.structs import replace
from sample_reports import format_1, report_of
from support import REPOSITORY, write

from conformance.baselines import ratings
from conformance.baselines.defects import load_defects
from conformance.data.errors import InputError
from conformance.data.results import Cell, Environment, Finding, Rating, Report, Status
from conformance.report.causes import find_causes
from conformance.report.html import to_html
from conformance.report.junit import to_junit
from conformance.report.markdown import to_markdown
from conformance.report.summary import format_summary
from conformance.reproduce.bug_report import write_bug_report
from tools.docs.known_defects import check_entry, write_readme_item

ENTRY = """
    format = 3
    [[defect]]
    slug = "leaf"
    summary = "It is lost."
    torch = ">=2.9"
    case = "mutations/direct"
    pipeline = "aot_joint"
    {keys}
    [[defect.match]]
    check = "annotations"
    stage = "joint"
"""
RATED = 'harm = "breaks"; shown_by = "mutations/direct"; root = "base"; workaround = "Clone <b>it."'
PATCH = (
    "Keep it.\n\nFits torch 2.13.0.\n\n--- a/torch/a.py\n+++ b/torch/a.py\n@@ -1,0 +2 @@\n+'```'\n"
)
FAILING = Finding("annotations", "missing", "joint", cause="leaf", unexcused="annotation")


def load(folder, keys):
    file = write(folder / "known.toml", ENTRY.format(keys=keys.replace("; ", "\n    ")))
    return load_defects(file, None)[0]


@pytest.fixture
def patched(tmp_path, monkeypatch):
    """An entry whose root has a patch."""
    write(tmp_path / "patches/base.patch", PATCH)
    monkeypatch.setattr(ratings, "shipped_cases", lambda: tmp_path / "cases")
    return load(tmp_path, RATED)


def test_an_entry_needs_no_rating_and_a_misspelt_one_is_refused(tmp_path):
    assert ratings.rate(load(tmp_path, "")) == Rating(root="leaf")
    with pytest.raises(InputError, match="brakes"):
        load(tmp_path, 'harm = "brakes"')


def test_a_failing_finding_names_its_ways_out_from_the_report_alone(patched, tmp_path):
    report = report_of(Cell("m", "aot_joint", Status.FAILED, (FAILING,)), audited=True)
    saved = msgspec.json.encode(ratings.add_defects(report, [patched]))
    (tmp_path / "patches/base.patch").unlink()
    for view in (format_summary, to_markdown, to_junit, to_html):
        text = html.unescape(view(msgspec.json.decode(saved, type=Report)))
        assert "breaks (torch raises" in text and "Clone <b>it." in text
        assert "patches/base.patch, for torch 2.13.0" in text
    assert "<b>it" not in to_html(msgspec.json.decode(saved, type=Report))


def test_a_bug_report_has_the_harm_and_the_whole_patch(patched):
    text = write_bug_report("pass", FAILING, Environment("2.13.0", "3.11", "cpu"), patched, {})
    assert "## Harm\n\nTorch raises" in text and "`mutations/direct` shows" in text
    assert f"````diff\n{PATCH}````\n" in text


def test_known_causes_go_by_harm_and_then_by_root():
    rated = {
        "common": Rating("common", "none-shown"),
        "sibling": Rating("root", "none-shown"),
        "other": Rating("other", "misleads"),
        "root": Rating("root", "breaks"),
    }
    slugs = ["common"] * 9 + ["sibling"] * 3 + ["other"] * 2 + ["root", None]
    findings = tuple(Finding("annotations", "missing", "joint", known=slug) for slug in slugs)
    report = report_of(Cell("m", "aot_joint", Status.FAILED, findings), ratings=rated)
    order = [cause.known for cause in find_causes(report)]
    assert order == [None, "root", "sibling", "other", "common"]
    assert "sibling (3 findings in aot_joint), caused by root" in format_summary(
        report, verbose=True
    )
    unrated = [cause.known for cause in find_causes(replace(report, ratings={}))]
    assert unrated == [None, "common", "sibling", "other", "root"]


def test_an_older_report_has_no_ratings():
    assert format_1().ratings == {}


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("", "needs a `harm`"),
        ('harm = "breaks"', "needs `shown_by`"),
        ('harm = "breaks"; shown_by = "readers/absent"', "there is no case"),
        ('harm = "breaks"; shown_by = "readers/budget_control"', "none of its matches"),
        ('harm = "misleads"; root = "absent"', "its root must be"),
    ],
)
def test_lint_refuses_a_shipped_entry_that_is_not_soundly_rated(
    keys, complaint, tmp_path, monkeypatch
):
    monkeypatch.chdir(REPOSITORY)
    check_entry(load(tmp_path, RATED), {"base"})
    with pytest.raises(InputError, match=complaint):
        check_entry(load(tmp_path, keys), {"base"})


def test_the_readme_counts_a_root_once_by_its_worst_entry():
    shipped = load_defects(REPOSITORY / "cases/known_defects.toml", None)
    current = [entry for entry in shipped if entry.affects("2.13.0", "cpu")]
    worst = [replace(entry, root=None) for entry in current if entry.harm == "wrong-results"]
    base = replace(worst[0], slug="base", harm="none-shown")
    more = [
        base,
        replace(base, slug="leaf", root="base", harm="breaks"),
        replace(base, slug="old", harm="misleads", torch="<2.13"),
        replace(base, slug="meant", harm="misleads", design="It is documented."),
    ]
    text = " ".join(write_readme_item([*worst, *more], "2.13.0").split())
    assert f"{len(worst)} root causes give silently wrong results, 1 crash" in text
    assert "0 send you to the wrong line. 0 more have no shown harm, and 1 are by design" in text
