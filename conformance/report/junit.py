"""The report as JUnit XML, with the outcomes that pytest would give its cells."""

from xml.etree import ElementTree

from conformance.data.results import Cell, Report, Status, unchecked
from conformance.report.summary import account_text, exempt_lines
from conformance.report.wording import failure_text, findings_text, headline, known_slugs, literal


def to_junit(report: Report) -> str:
    def count(*statuses: Status) -> int:
        return sum(cell.status in statuses for cell in report.cells)

    environment, open_debts = report.environment, unchecked(report)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=literal(f"fx-conformance torch {environment.torch_text} {environment.device_text}"),
        tests=str(len(report.cells) + len(open_debts)),
        failures=str(count(Status.FAILED)),
        errors=str(count(Status.ERROR) + len(open_debts)),
        skipped=str(count(Status.KNOWN, Status.UNSUPPORTED)),
        time=f"{sum(cell.seconds for cell in report.cells):.2f}",
    )
    suite.extend([_testcase(cell) for cell in report.cells])
    for reason in open_debts:
        case = ElementTree.SubElement(suite, "testcase", classname="account", name=literal(reason))
        ElementTree.SubElement(case, "error", message=literal(f"not checked: {reason}"))
    if account := account_text(report):
        lines = [account, *exempt_lines(report)]
        ElementTree.SubElement(suite, "system-out").text = literal("\n".join(lines))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _testcase(cell: Cell) -> ElementTree.Element:
    case = ElementTree.Element(
        "testcase",
        classname=literal(cell.case),
        name=literal(cell.pipeline),
        time=f"{cell.seconds:.2f}",
    )
    if cell.status.is_bad:
        tag = "error" if cell.status is Status.ERROR else "failure"
        ElementTree.SubElement(case, tag, message=literal(_message(cell))).text = failure_text(cell)
    elif cell.status is Status.KNOWN:
        ElementTree.SubElement(
            case, "skipped", type="pytest.xfail", message=literal(", ".join(known_slugs(cell)))
        )
    elif cell.status is Status.UNSUPPORTED:
        ElementTree.SubElement(
            case, "skipped", type="pytest.skip", message=literal(cell.reason or "")
        )
    if cell.drift:
        drift = ["drift, on an unrecorded release:", *findings_text(cell.drift)]
        ElementTree.SubElement(case, "system-out").text = literal("\n".join(drift))
    return case


def _message(cell: Cell) -> str:
    """Name a bad cell's first new finding, and the defects that fail it under `--strict`."""
    new = [headline(each) for each in cell.unexplained if not each.strict]
    if any(each.strict for each in cell.findings):
        return "; ".join([*new[:1], f"not excused with --strict: {', '.join(known_slugs(cell))}"])
    return new[0] if new else cell.reason or ""
