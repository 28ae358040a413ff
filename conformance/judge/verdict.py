"""The verdict on a cell: which of its findings fail it, and which a known defect excuses.

The suite asks whether torch has changed, so there a known defect is expected. An audit or a watch
asks whether the user's program is sound, and "torch has always done that" is no answer.

    the finding                                      `run`   `audit`, `watch`, `check_pass`
    no entry explains it                             fails   fails
    wrong numbers                                    fails   fails
    arises in the user's pass                        fails   fails
    the user's annotation is lost, wrong or leaked   known   fails
    is in a field named with `--only`                known   fails
    any other that a shipped entry explains          known   known

The user's own entries excuse any row. For the shipped cases, the shipped entries are their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from conformance.data.annotations import users_faulty_keys
from conformance.data.pipelines import PASS_PREFIX
from conformance.data.results import Cell, Finding, Status, Unexcused, status_of
from conformance.data.trace import Stage
from conformance.judge.census import CENSUS, OWN_KEYS
from conformance.judge.named_fields import account_for_fields, is_about_a_field, is_named


@dataclass(frozen=True)
class Question:
    """What the user asks of a cell. By default, that is the suite's question."""

    is_audit: bool = False  # or a watch
    strict: bool = False  # no entry excuses anything
    only: tuple[str, ...] = ()  # if any, the fields that decide
    boundary: tuple[str, ...] = ()  # the annotations whose values no node or kernel may join


@dataclass(frozen=True)
class Explanation:
    """An entry of a known-defect file that explains a finding."""

    slug: str
    is_shipped: bool
    allows_size: bool = True  # the finding has no numeric error, or one that the entry accepts


def verdict(cell: Cell, question: Question, explained: Sequence[Sequence[Explanation]]) -> Cell:
    """Return the cell with its status, and with each finding excused, failing or ignored.

    `explained` holds the explanations of each finding. A cell can be judged again, as when entries
    have been added.
    """
    if cell.status is Status.ERROR:
        return cell
    refusals = _refusals(cell) if question.is_audit else {}
    reason, ignored = cell.reason, [*cell.ignored]
    findings: list[Finding] = []
    for finding, explanations in zip(cell.findings, explained, strict=True):
        # An error that a known defect explains was not raised on purpose.
        if finding.kind in ("raised", "empty") and finding.stage in refusals and not explanations:
            refusal = (
                f"torch does not support the model at {finding.stage}: {refusals[finding.stage]}"
            )
            reason = reason or refusal
        else:
            judged = _excuse(finding, explanations, question)
            (findings if _decides(finding, question) else ignored).append(judged)
    status = status_of(tuple(findings))
    return replace(
        cell,
        status=Status.UNSUPPORTED if reason and not status.is_bad else status,
        reason=reason,
        findings=tuple(findings),
        ignored=tuple(ignored),
        account=tuple(dict.fromkeys([*cell.account, *account_for_fields(cell, question.only)])),
    )


def _decides(finding: Finding, question: Question) -> bool:
    """Whether the finding counts towards the verdict."""
    if finding.check == CENSUS:  # a key of torch's that has no rule is no fault of a user's model
        return not question.is_audit
    if finding.check == OWN_KEYS or (question.only and is_about_a_field(finding)):
        return is_named(finding, question.only)
    return True


def _excuse(finding: Finding, explanations: Sequence[Explanation], question: Question) -> Finding:
    """Return the finding with the entry that excuses it, or else with its known cause."""
    unexcused = _why_no_shipped_excuse(finding, question)
    finding = replace(finding, known=None, cause=None, strict=False, unexcused=None)
    for entry in explanations:
        if entry.allows_size and not (entry.is_shipped and unexcused):
            if question.strict:
                return replace(finding, cause=entry.slug, strict=True, unexcused="strict")
            return replace(finding, known=entry.slug)
    if explanations:
        return replace(finding, cause=explanations[0].slug, unexcused=unexcused)
    return finding


def _why_no_shipped_excuse(finding: Finding, question: Question) -> Unexcused | None:
    """Return the row of the table by which no shipped entry excuses the finding, if any."""
    if finding.size is not None:
        return "numbers"
    if _is_pass(finding.stage) or (finding.culprit and finding.culprit.is_users):
        return "pass"
    if question.is_audit and users_faulty_keys(finding.expected, finding.actual):
        return "annotation"
    return "only" if is_named(finding, question.only) else None


def _is_pass(stage: str | None) -> bool:
    return stage is not None and stage.startswith(PASS_PREFIX)


def _refusals(cell: Cell) -> dict[str, str]:
    """Return why torch declined the model, by stage.

    Stages from a user's pass on are left out: what torch declines there is the fault of that pass.
    """
    stages = {stage.name: stage for stage in cell.stages}

    def follows_pass(stage: Stage) -> bool:
        return _is_pass(stage.name) or bool(stage.parent and follows_pass(stages[stage.parent]))

    errors = {
        stage.name: stage.raised or (None if stage.parent else stage.last_break)
        for stage in cell.stages
        if not follows_pass(stage)
    }
    return {name: error.refusal for name, error in errors.items() if error and error.refusal}
