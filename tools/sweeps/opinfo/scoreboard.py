"""Write a sweep's results as a Markdown table of operators by stage."""

from collections import Counter, defaultdict

from conformance.data.results import Cell, Report, Status, status_of
from conformance.data.trace import Stage
from conformance.report.markdown import escape

_WORDS = {
    Status.PASSED: "ok",
    Status.KNOWN: "known",
    Status.UNSUPPORTED: "declined",
    Status.FAILED: "**NEW**",
    Status.ERROR: "**ERROR**",
}


def scoreboard(report: Report) -> str:
    columns = list(dict.fromkeys(key for cell in report.cells for key in _verdicts(cell)))
    pipelines = list(dict.fromkeys(pipeline for pipeline, _ in columns))
    columns.sort(key=lambda column: pipelines.index(column[0]))
    rows: dict[str, dict[tuple[str, str], Status]] = defaultdict(dict)
    for cell in report.cells:
        rows[cell.case] |= _verdicts(cell)
    counts = [Counter(row.get(column) for row in rows.values()) for column in columns]
    table = [
        ["operator", *(f"{pipeline} {stage}" for pipeline, stage in columns)],
        ["---"] * (len(columns) + 1),
        *([f"all {word}", *(str(count[key]) for count in counts)] for key, word in _WORDS.items()),
        *(
            [escape(name), *(_WORDS[row[column]] if column in row else "" for column in columns)]
            for name, row in rows.items()
        ),
    ]
    heading = f"# Operators by stage, torch {report.environment.torch}"
    legend = "A field is empty where the stage did not run."
    return "\n".join([heading, "", legend, "", *(f"| {' | '.join(row)} |" for row in table), ""])


def _verdicts(cell: Cell) -> dict[tuple[str, str], Status]:
    if cell.status is Status.ERROR or not cell.stages:
        return {(cell.pipeline, "captured"): cell.status}
    return {(cell.pipeline, stage.name): _verdict(cell, stage) for stage in cell.stages}


def _verdict(cell: Cell, stage: Stage) -> Status:
    findings = tuple(finding for finding in cell.findings if finding.stage == stage.name)
    why = stage.raised or (None if stage.graphs else stage.last_break)
    return Status.UNSUPPORTED if why and why.refusal and not findings else status_of(findings)
