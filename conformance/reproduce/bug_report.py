"""A reproducer as a report for torch's maintainers, in Markdown."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from conformance.baselines.defects import Defect
from conformance.baselines.ratings import find_patch, rate
from conformance.baselines.suite import shipped_releases
from conformance.data.files import read_text
from conformance.data.results import Environment, Finding
from conformance.judge.fields import requirement
from conformance.report.markdown import escape, escape_prose, fence
from conformance.report.wording import HARM_IN_WORDS, describe_finding, list_details
from conformance.reproduce.certifying import PASSES

REPORT_START = "<!-- Written by `conformance reproduce`. -->"


def write_bug_report(
    script: str,
    finding: Finding,
    environment: Environment,
    defect: Defect | None,
    misses: Mapping[str, str | None],
) -> str:
    """Write the report: what is wrong, the harm, the script, the releases that fail, and a patch.

    `misses` has each other torch that ran the script, with why it did not fail as it should, or
    None if it did.
    """
    title = defect.summary if defect else describe_finding(finding)
    required = requirement(finding.check)
    parts = [
        REPORT_START,
        f"# {escape_prose(title)}",
        "## What is wrong",
        fence("\n".join([describe_finding(finding), *list_details(replace(finding, file=None))])),
        f"What should hold: {required.text} Why: {required.authority}." if required else "",
        f"See also {defect.upstream}." if defect and defect.upstream else "",
        *(_describe_harm(defect) if defect else ()),
        "## To reproduce",
        fence(script.rstrip(), "python"),
        "## Versions",
        "\n".join(f"- {line}" for line in _describe_releases(environment, defect, misses)),
        *(_quote_patch(defect) if defect else ()),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _describe_harm(defect: Defect) -> Iterator[str]:
    if defect.harm:
        yield "## Harm"
        case = defect.shown_by
        shown = f", as fx-conformance's case {escape(case)} shows" if case else ""
        yield f"{HARM_IN_WORDS[defect.harm].capitalize()}{shown}."
    if defect.design:
        yield f"This looks intended. {escape_prose(defect.design)}"
    if defect.workaround:
        yield f"Workaround: {escape_prose(defect.workaround)}"


def _quote_patch(defect: Defect) -> Iterator[str]:
    if patch := find_patch(defect):
        yield "## A fix"
        yield f"This is fx-conformance's `{rate(defect).patch}`, for `git apply --unidiff-zero`."
        yield fence(read_text(patch).removesuffix("\n"), "diff")


def _describe_releases(
    environment: Environment, defect: Defect | None, misses: Mapping[str, str | None]
) -> Iterator[str]:
    where = f"Python {environment.python}, {environment.device_text}"
    yield f"The script fails on torch {environment.torch_text} ({where})."
    for torch, miss in misses.items():
        what = "fails" if miss is None else "passes" if miss == PASSES else "ends in another way"
        yield f"The script {what} on torch {escape_prose(torch)}."
    # A shipped defect is tested only on the releases that the shipped suite records.
    listed, is_cuda = shipped_releases() if defect else None, environment.device == "cuda"
    recorded = listed.releases.get("cuda" if is_cuda else "cpu", ()) if listed else ()
    for word, has in (("shows", True), ("does not show", False)):
        found = [e for e in recorded if defect and defect.affects(e, environment.device) == has]
        if defect and found:
            yield f"fx-conformance's case `{defect.case}` {word} this defect on {', '.join(found)}."
    if not (misses or recorded):
        yield "No other release was tried."
