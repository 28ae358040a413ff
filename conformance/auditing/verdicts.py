"""Where an audit's verdict on a cell is not a case's: refusals, and `strict`."""

from msgspec.structs import replace

from conformance.data.results import Cell, Finding, Status, status_of
from conformance.data.trace import Stage
from conformance.spec.pipelines import PASS_PREFIX


def with_audit_verdict(cell: Cell, *, strict: bool) -> Cell:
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
        findings = tuple(replace(each, known=None) for each in findings)
    status = status_of(findings)
    if not refused:
        return replace(cell, findings=findings, status=status)
    reason = f"torch declines the model at {refused[0]}: {refusals[refused[0]]}"
    status = status if status.is_bad else Status.UNSUPPORTED
    return replace(cell, findings=findings, status=status, reason=reason)


def with_known_findings(cell: Cell, findings: tuple[Finding, ...]) -> Cell:
    """An audited cell, once more of its findings are known."""
    if cell.status is not Status.FAILED:
        return cell
    status = status_of(findings)
    declined = cell.reason and not status.is_bad
    return replace(cell, findings=findings, status=Status.UNSUPPORTED if declined else status)


def _refusals(cell: Cell) -> dict[str, str]:
    """By stage. From a user's pass on, what torch declines is that pass's work, not the model."""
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
