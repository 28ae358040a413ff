"""The report as one web page that needs no other file and no network."""

import base64
import gzip
import hashlib
from collections import Counter, defaultdict
from pathlib import Path

import msgspec

from conformance.data.results import Cell, Report, Status
from conformance.report.panes import cell_view
from conformance.report.tables import coverage_text, exemptions, field_table, unseen_lines
from conformance.report.wording import headline, known_slugs, lines_of, one_line, totals
from conformance.spec.pipelines import in_order

_PAGE = Path(__file__).parent / "page"
_SCRIPTS = ("pane.js", "cell.js", "overview.js")


def to_html(report: Report) -> str:
    import jinja2  # here, so that commands which write no page start sooner

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(text=one_line, topics=_topics, problem=_problem)
    style, script = _read("report.css"), "".join(map(_read, _SCRIPTS))
    cases: dict[str, dict[str, tuple[int, Cell]]] = defaultdict(dict)
    for index, cell in enumerate(report.cells):
        cases[cell.case][cell.pipeline] = index, cell
    counts = Counter(cell.status for cell in report.cells)
    return environment.from_string(_read("report.html")).render(
        report=report,
        totals=totals(report),
        counts={status: counts[status] for status in Status if counts[status]},
        pipelines=in_order(cell.pipeline for cell in report.cells),
        cases=sorted(cases.items()),
        checks=sorted({each.check for cell in report.cells for each in cell.findings}),
        known=sorted(Counter(slug for cell in report.cells for slug in known_slugs(cell)).items()),
        fields=field_table(report),
        coverage=coverage_text(report),
        unseen=unseen_lines(report),
        exemptions=exemptions(report).most_common(),
        views=(_packed(cell, report) for cell in report.cells),
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
    )


def _read(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _packed(cell: Cell, report: Report) -> str:
    """Compressed, so that a whole suite is a small file, and a cell costs nothing until opened."""
    data = msgspec.json.encode(cell_view(cell, report.defects))
    return base64.b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode()


def _topics(cell: Cell) -> str:
    """What the filter on findings can select this cell by."""
    return " ".join([*sorted({each.check for each in cell.findings}), *known_slugs(cell)])


def _problem(cell: Cell) -> str:
    if not cell.unexplained:
        return "".join(lines_of(cell.reason or "")[:1])
    more = len(cell.unexplained) - 1
    return headline(cell.unexplained[0]) + f", and {more} more" * bool(more)
