"""The report as one web page that needs no other file and no network."""

import base64
import gzip
import hashlib
from collections import Counter, defaultdict
from pathlib import Path

import msgspec

from conformance.data.pipelines import in_order
from conformance.data.results import Report, Status
from conformance.report.page.cell_view import cell_view
from conformance.report.page.overview import ListedCell, overview
from conformance.report.page.source_pane import SourcePane
from conformance.report.problems import wrong_number_lines
from conformance.report.stacks import LEGEND
from conformance.report.summary import account_text, exempt_lines, unchecked_lines
from conformance.report.tables import (
    coverage_text,
    exemptions,
    field_table,
    uncaptured_lines,
    unexplained_fields,
)
from conformance.report.wording import one_line, totals

_PAGE = Path(__file__).parent / "page"
_SCRIPTS = (
    "elements.js",
    "address.js",
    "pane.js",
    "relatives.js",
    "inspector.js",
    "cell.js",
    "overview.js",
    "main.js",
)


def to_html(report: Report) -> str:
    import jinja2  # here, so that commands which write no page start sooner

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(text=one_line)
    style, script = _read("report.css"), "".join(map(_read, _SCRIPTS))
    causes, listed = overview(report)
    cases: dict[str, dict[str, ListedCell]] = defaultdict(dict)
    for each in listed:
        cases[each.cell.case][each.cell.pipeline] = each
    sources = {case: SourcePane(each.cell for each in row.values()) for case, row in cases.items()}
    counts = Counter(cell.status for cell in report.cells)
    return environment.from_string(_read("report.html")).render(
        report=report,
        totals=totals(report),
        counts={status: counts[status] for status in Status if counts[status]},
        pipelines=in_order(cell.pipeline for cell in report.cells),
        cases=sorted(cases.items()),
        checks=sorted({each.check for cell in report.cells for each in cell.findings}),
        causes=causes,
        is_strict=any(each.strict for cell in report.cells for each in cell.findings),
        stack_legend=LEGEND,
        fields=field_table(report),
        unexplained=unexplained_fields(report),
        coverage=coverage_text(report),
        alerts=[*wrong_number_lines(report), *unchecked_lines(report)],
        account=account_text(report),
        not_checked=exempt_lines(report),
        unseen=uncaptured_lines(report),
        exemptions=exemptions(report).most_common(),
        views=((each.index, _packed(each, sources[each.cell.case], report)) for each in listed),
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
    )


def _read(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    """Return the hash by which the page's content security policy allows an inline text."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _packed(listed: ListedCell, source: SourcePane, report: Report) -> str:
    """Encode a cell's view as gzipped JSON in base64.

    That keeps a whole suite's page small, and a cell costs nothing until it is opened.
    """
    data = msgspec.json.encode(cell_view(listed.cell, listed.groups, source, report.defects))
    return base64.b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode()
