"""An audit in words: what is red by cause, across all pipelines, and a few lines on the rest."""

from conformance.data.results import Report
from conformance.report.problems import new_totals, problem_entries, wrong_number_lines
from conformance.report.summary_lines import coverage_lines, declined_lines, known_lines, note_lines
from conformance.report.wording import indented, literal, totals


def summary_text(report: Report, *, verbose: bool = False) -> str:
    """What someone has to act on is never cut short: a red audit, a refusal or a note."""
    entries = problem_entries(report, verbose=verbose)
    problems = ["\n".join([each.title, *indented(each.lines)]) for each in entries]
    rest = [
        *known_lines(report, full=verbose or bool(problems)),
        *declined_lines(report, full=True),
        *note_lines(report, full=True),
        "Pipelines: " + ", ".join(f"{cell.pipeline} {cell.status}" for cell in report.cells),
        *coverage_lines(report, full=verbose),
        totals(report),
    ]
    return literal(
        "\n\n".join([*wrong_number_lines(report), *new_totals(report), *problems, "\n".join(rest)])
    )
