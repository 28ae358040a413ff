"""The report as one web page that needs no other file and no network."""

import base64
import gzip
import hashlib
from collections import Counter, defaultdict
from pathlib import Path

import msgspec

from conformance.data.pipelines import in_order
from conformance.data.results import Report, Status
from conformance.report.page.cell_view import view_cell
from conformance.report.page.overview import ListedCell, list_causes
from conformance.report.page.source_pane import SourcePane
from conformance.report.stacks import LEGEND
from conformance.report.summary import summarize
from conformance.report.tables import mark_faulty_fields, tabulate_fields
from conformance.report.wording import flatten, format_totals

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
    environment.filters.update(text=flatten)
    style, script = _read("report.css"), "".join(map(_read, _SCRIPTS))
    causes, listed = list_causes(report)
    cases: dict[str, dict[str, ListedCell]] = defaultdict(dict)
    for entry in listed:
        cases[entry.cell.case][entry.cell.pipeline] = entry
    sources = {
        case: SourcePane(entry.cell for entry in row.values()) for case, row in cases.items()
    }
    counts = Counter(cell.status for cell in report.cells)
    return environment.from_string(_read("report.html")).render(
        report=report,
        totals=format_totals(report),
        counts={status: counts[status] for status in Status if counts[status]},
        pipelines=in_order(cell.pipeline for cell in report.cells),
        cases=sorted(cases.items()),
        checks=sorted({finding.check for cell in report.cells for finding in cell.findings}),
        causes=causes,
        is_strict=any(finding.strict for cell in report.cells for finding in cell.findings),
        stack_legend=LEGEND.replace("eager", "the first graph") if report.watched else LEGEND,
        fields=tabulate_fields(report),
        marks=mark_faulty_fields(report),
        sections=summarize(report),
        views=((entry.index, _pack(entry, sources[entry.cell.case], report)) for entry in listed),
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}",
    )


def _read(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    """Return the hash by which the page's content security policy allows an inline text."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _pack(listed: ListedCell, source: SourcePane, report: Report) -> str:
    """Encode a cell's view as gzipped JSON in base64.

    That keeps a whole suite's page small, and a cell costs nothing until it is opened.
    """
    data = msgspec.json.encode(view_cell(listed.cell, listed.groups, source, report.defects))
    return base64.b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode()
