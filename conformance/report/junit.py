"""The report as JUnit XML, with the outcomes that pytest would give its cells."""

from xml.etree import ElementTree

from conformance.data.results import Cell, Report, Status
from conformance.report.wording import failure_text, headline, known_slugs, literal


def to_junit(report: Report) -> str:
    def count(*statuses: Status) -> str:
        return str(sum(cell.status in statuses for cell in report.cells))

    environment = report.environment
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=literal(f"fx-conformance torch {environment.torch} {environment.device}"),
        tests=str(len(report.cells)),
        failures=count(Status.FAILED),
        errors=count(Status.ERROR),
        skipped=count(Status.KNOWN, Status.UNSUPPORTED),
        time=f"{sum(cell.seconds for cell in report.cells):.2f}",
    )
    suite.extend([_testcase(cell) for cell in report.cells])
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
        message = headline(cell.unexplained[0]) if cell.unexplained else cell.reason or ""
        ElementTree.SubElement(case, tag, message=literal(message)).text = failure_text(cell)
    elif cell.status is Status.KNOWN:
        ElementTree.SubElement(
            case, "skipped", type="pytest.xfail", message=literal(", ".join(known_slugs(cell)))
        )
    elif cell.status is Status.UNSUPPORTED:
        ElementTree.SubElement(
            case, "skipped", type="pytest.skip", message=literal(cell.reason or "")
        )
    return case
