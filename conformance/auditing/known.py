"""Running an audit with the user's own file of known defects, and adding to that file."""

from pathlib import Path

from msgspec.structs import replace

from conformance.auditing.auditor import audit_in_children
from conformance.auditing.model import AuditedModel
from conformance.auditing.verdicts import with_known_findings
from conformance.basics.errors import InputError
from conformance.data.results import Report
from conformance.records.accepted import (
    accept_findings,
    defects_with,
    outgrown_entries,
    unused_entries,
)
from conformance.records.defects import explain, summaries_of
from conformance.spec.options import Limits


def audit_with_known(
    audited: AuditedModel,
    device: str,
    limits: Limits,
    *,
    strict: bool = False,
    known: Path | None = None,
    accept: bool = False,
) -> Report:
    """Run an audit in which the entries of the file `known` excuse findings too.

    With `accept`, the new findings get entries in that file, and are reported as known.
    """
    check_known_options(known, strict=strict, accept=accept)
    report = audit_in_children(audited, device, limits, strict=strict, defects=defects_with(known))
    stopped_early = bool(audited.options.get("stop_after"))
    return with_own_entries(report, known, accept=accept, stopped_early=stopped_early)


def with_own_entries(
    report: Report, known: Path | None, *, accept: bool, stopped_early: bool = False
) -> Report:
    """Accept the new findings if asked to, and note the file's entries that no longer fit."""
    if known is None:
        return report
    if accept:
        report = _accepted(report, known)
    unused = unused_entries(known, report, stopped_early=stopped_early)
    return replace(report, notes=(*report.notes, *outgrown_entries(known, report), *unused))


def check_known_options(known: Path | None, *, strict: bool, accept: bool) -> None:
    """Raise an InputError unless these options go together."""
    if accept and known is None:
        raise InputError("accepting findings needs a file to keep them in: name it with --known")
    if accept and strict:
        raise InputError(
            "a strict audit accepts nothing; to leave only the shipped defects out, "
            f"write `inherit = false` at the top of {known}"
        )
    if known and not accept and not known.exists():
        raise InputError(f"{known}: no such file; --accept creates it")


def _accepted(report: Report, known: Path) -> Report:
    """Add the new findings to the file, and return the report with them marked as known."""
    entries, defects = accept_findings(known, report), defects_with(known)
    cells = tuple(
        with_known_findings(
            cell, explain(cell.findings, defects, cell.case, cell.pipeline, report.environment)
        )
        for cell in report.cells
    )
    count = "1 entry" if entries == 1 else f"{entries} entries"
    note = f"added {count} to {known}" if entries else f"there was nothing to add to {known}"
    return replace(
        report,
        cells=cells,
        defects=summaries_of(defects, cells),
        notes=(*report.notes, note),
    )
