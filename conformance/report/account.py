"""A run's account in words: what was checked, what was exempt, and what is still open."""

from collections import Counter

from conformance.data.results import Report, unchecked


def unchecked_lines(report: Report) -> list[str]:
    """Why a run without a new finding is still not green."""
    return [f"NOT CHECKED: {reason}" for reason in unchecked(report)]


def account_text(report: Report) -> str:
    """Empty for a report that was stored before cells had accounts."""
    counts = Counter(debt.state for cell in report.cells for debt in cell.account)
    states = ", ".join(f"{counts[each]} {each}" for each in ("checked", "exempt", "open"))
    return f"Account: {states}" if counts else ""


def exempt_lines(report: Report) -> list[str]:
    debts = (debt for cell in report.cells for debt in cell.account if debt.state != "checked")
    counts = Counter((debt.state, debt.what, debt.why) for debt in debts)
    return [f"{n} {state}, {what}: {why}" for (state, what, why), n in counts.most_common()]
