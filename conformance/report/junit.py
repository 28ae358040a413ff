"""The report as JUnit XML, with the outcomes that pytest would give its cells."""

from xml.etree import ElementTree

from conformance.data.results import Cell, Report, Status, unchecked
from conformance.report.problems import describe_failure, describe_findings
from conformance.report.summary import format_sections, summarize
from conformance.report.wording import describe_finding, list_defects, spell_out


def to_junit(report: Report) -> str:
    def count(*statuses: Status) -> int:
        return sum(cell.status in statuses for cell in report.cells)

    environment, unchecked_reasons = report.environment, unchecked(report)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=spell_out(f"fx-conformance torch {environment.torch_text} {environment.device_text}"),
        tests=str(len(report.cells) + len(unchecked_reasons)),
        failures=str(count(Status.FAILED)),
        errors=str(count(Status.ERROR) + len(unchecked_reasons)),
        skipped=str(count(Status.KNOWN, Status.UNSUPPORTED)),
        time=f"{sum(cell.seconds for cell in report.cells):.2f}",
    )
    suite.extend([_write_testcase(cell, report) for cell in report.cells])
    for reason in unchecked_reasons:
        case = ElementTree.SubElement(
            suite, "testcase", classname="not checked", name=spell_out(reason)
        )
        ElementTree.SubElement(case, "error", message=spell_out(f"not checked: {reason}"))
    facts = (section for section in summarize(report) if section.kind == "fact")
    ElementTree.SubElement(suite, "system-out").text = format_sections(facts, verbose=True)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _write_testcase(cell: Cell, report: Report) -> ElementTree.Element:
    case = ElementTree.Element(
        "testcase",
        classname=spell_out(cell.case),
        name=spell_out(cell.pipeline),
        time=f"{cell.seconds:.2f}",
    )
    if cell.status.is_bad:
        tag = "error" if cell.status is Status.ERROR else "failure"
        failure = ElementTree.SubElement(case, tag, message=spell_out(_write_message(cell)))
        failure.text = describe_failure(cell, report.defects, report.ratings)
    elif cell.status is Status.KNOWN:
        ElementTree.SubElement(
            case, "skipped", type="pytest.xfail", message=spell_out(", ".join(list_defects(cell)))
        )
    elif cell.status is Status.UNSUPPORTED:
        ElementTree.SubElement(
            case, "skipped", type="pytest.skip", message=spell_out(cell.reason or "")
        )
    if cell.drift:
        lines = describe_findings(cell, cell.drift, report.defects, report.ratings)
        drift = ["drift, on an unrecorded release:", *lines]
        ElementTree.SubElement(case, "system-out").text = spell_out("\n".join(drift))
    return case


def _write_message(cell: Cell) -> str:
    """Name a bad cell's first new finding, and the defects that fail it under `--strict`."""
    new = [describe_finding(finding) for finding in cell.unexplained if not finding.strict]
    if any(finding.strict for finding in cell.findings):
        return "; ".join([*new[:1], f"not excused with --strict: {', '.join(list_defects(cell))}"])
    return new[0] if new else cell.reason or ""
