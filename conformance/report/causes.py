"""Findings grouped by cause, for every view."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from conformance.data.results import Finding

Where = TypeVar("Where")


def cause_of(finding: Finding, symptom: Hashable) -> Hashable:
    """Equal for findings that probably have one cause, whatever their nodes, ops and cells."""
    origin = (finding.stage, finding.inductor_pass, finding.pattern, _culprit(finding))
    return finding.known or (origin, finding.kind, error_of(finding), symptom)


def _culprit(finding: Finding) -> str | None:
    return finding.culprit.name if finding.culprit else None


def error_of(finding: Finding) -> str:
    return str(finding.actual).partition("\n")[0][:120] if finding.kind == "raised" else ""


def _symptom(_where: object, finding: Finding) -> Hashable:
    """What broke. Each expectation and each error is a matter of its own; each tensor is not."""
    about = None if finding.check in ("outputs", "gradients", "mutations") else finding.message
    return finding.check, finding.field, about, finding.kind == "raised" and str(finding.actual)


def by_cause_across(
    found: Iterable[tuple[Where, Finding]], symptom: Callable[[Where, Finding], Hashable] = _symptom
) -> list[list[tuple[Where, Finding]]]:
    """For findings from several cells, each with where it is from. The order is kept."""
    groups = defaultdict(list)
    for where, finding in found:
        groups[cause_of(finding, symptom(where, finding))].append((where, finding))
    return list(groups.values())


def by_cause(findings: Iterable[Finding]) -> list[list[Finding]]:
    groups = by_cause_across((None, each) for each in findings)
    return [[finding for _, finding in group] for group in groups]
