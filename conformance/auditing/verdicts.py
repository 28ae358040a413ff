"""How an audit's verdict on a cell differs from a case's: torch may decline, and `strict`."""

from msgspec.structs import replace

from conformance.data.results import Cell, Finding, Status, status_of, without_excuses
from conformance.data.trace import Stage
from conformance.rules.unjudged_keys import CENSUS
from conformance.spec.pipelines import PASS_PREFIX

UNLISTED_KEY = "no rule judges what this torch writes to node.meta under"


def with_audit_verdict(cell: Cell, *, strict: bool) -> Cell:
    """Return the cell with torch's deliberate refusals as `unsupported`, not as findings.

    With `strict`, no known defect excuses a finding.
    """
    if not cell.findings:
        return cell
    refusals = _refusals(cell)

    def is_refusal(finding: Finding) -> bool:  # what a known defect explains was not on purpose
        return (
            finding.kind in ("raised", "empty") and finding.stage in refusals and not finding.known
        )

    refused = [each.stage or "" for each in cell.findings if is_refusal(each)]
    findings = tuple(each for each in cell.findings if not is_refusal(each))
    if strict:
        findings = without_excuses(replace(cell, findings=findings)).findings
    status = status_of(findings)
    if not refused:
        return replace(cell, findings=findings, status=status)
    reason = f"torch declines the model at {refused[0]}: {refusals[refused[0]]}"
    status = status if status.is_bad else Status.UNSUPPORTED
    return replace(cell, findings=findings, status=status, reason=reason)


def without_census(cell: Cell) -> tuple[Cell, list[str]]:
    """Turn each key that no rule judges from a finding into a note: it is no fault of the model."""
    keys = [each.message for each in cell.findings if each.check == CENSUS]
    findings = tuple(each for each in cell.findings if each.check != CENSUS)
    notes = [f"{UNLISTED_KEY} {key!r}" for key in keys]
    return replace(cell, findings=findings, status=status_of(findings)) if keys else cell, notes


def with_known_findings(cell: Cell, findings: tuple[Finding, ...]) -> Cell:
    """Return an audit's cell with a new verdict, after more of its findings became known."""
    if cell.status is not Status.FAILED:
        return cell
    status = status_of(findings)
    declined = cell.reason and not status.is_bad
    return replace(cell, findings=findings, status=Status.UNSUPPORTED if declined else status)


def _refusals(cell: Cell) -> dict[str, str]:
    """Return why torch declined the model, by stage.

    Stages from a user's pass on are left out: what torch declines there is the fault of that pass.
    """
    stages = {stage.name: stage for stage in cell.stages}

    def follows_pass(stage: Stage) -> bool:
        is_pass = stage.name.startswith(PASS_PREFIX)
        return is_pass or (stage.parent is not None and follows_pass(stages[stage.parent]))

    ended = {
        stage.name: stage.raised or (None if stage.parent else stage.last_break)
        for stage in cell.stages
        if not follows_pass(stage)
    }
    return {name: why.refusal for name, why in ended.items() if why and why.refusal}
