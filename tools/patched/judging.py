"""What a run on a patched torch shows."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from conformance.baselines.defects import Defect
from conformance.data.results import RESULT_CHECKS, Cell, Finding, Report, Status
from conformance.report.wording import describe_finding, join_names, name_cells
from tools.patched.torch_copy import Patch


def list_ended(patches: Sequence[Patch], defects: Iterable[Defect]) -> list[Defect]:
    """Return the entries that the patches must end: those of their roots that show on the CPU."""
    releases = {patch.root: patch.release for patch in patches}
    return [
        defect
        for defect in defects
        if (release := releases.get(defect.root or defect.slug)) and defect.affects(release, "cpu")
    ]


def find_problems(report: Report, ended: Sequence[Defect]) -> Iterator[str]:
    """Yield each way in which the run falls short of ending these entries and bringing nothing."""
    if report.partial:
        yield "the run did not finish"
    slugs = {defect.slug for defect in ended}
    for cell in report.cells:
        name = name_cells([cell])
        if cell.status is Status.ERROR:
            yield f"{name} broke: {cell.reason}"
        for finding in _list_faults(cell):
            if finding.known is None:
                yield f"{name} has a new finding: {describe_finding(finding)}"
        for slug in sorted(slugs & _list_shown([cell])):
            yield f"{name} still shows {slug}"
    ran = {(c.case, c.pipeline) for c in report.cells if c.status is not Status.UNSUPPORTED}
    for defect in ended:
        if (defect.case, defect.pipeline) not in ran:
            yield f"{defect.case} [{defect.pipeline}], which pins {defect.slug}, did not run"


def set_aside_uncovered(report: Report, ended: Sequence[Defect]) -> tuple[Report, list[str]]:
    """Return the report without the findings that only repeat another entry's, and those entries.

    A patch that lets a stage run, or gives a node its neighbour's metadata, shows more of that
    stage's other defects. The run with all patches makes no such allowance.
    """
    slugs = {defect.slug for defect in ended}
    cells, uncovered = [], set()
    for cell in report.cells:
        kept = []
        for finding in cell.findings:
            slug = _find_repeated(finding, cell)
            if slug is None or slug in slugs:
                kept.append(finding)
            else:
                uncovered.add(slug)
        cells.append(replace(cell, findings=tuple(kept)))
    return replace(report, cells=tuple(cells)), sorted(uncovered)


def _find_repeated(finding: Finding, cell: Cell) -> str | None:
    """Return the entry that has spread, or that explains the same fact as a failed expectation."""
    if finding.kind == "spread":
        return str(finding.expected)
    if finding.check != "expect" or finding.known:
        return None
    fact = finding.field, finding.stage, finding.graph, finding.node
    same = (f.known for f in cell.findings if (f.check, f.stage, f.graph, f.node) == fact)
    return next(same, None)


def summarize_suite(report: Report) -> Iterator[str]:
    """Say how many cells are still known, and which entries still spoil readers or results."""
    ran = [cell for cell in report.cells if cell.status is not Status.UNSUPPORTED]
    known = [cell for cell in ran if _list_shown([cell])]
    yield f"{len(known)} of the {len(ran)} cells that ran still show a known defect"

    readers = [cell for cell in ran if cell.case.startswith("readers/")]
    sound = [cell for cell in readers if cell.status is not Status.ERROR and not _list_faults(cell)]
    rest = _name_rest(_list_shown(readers))
    yield f"{len(sound)} of the {len(readers)} readers' cases pass{rest}"

    wrong = {
        (cell.case, cell.pipeline, finding.known or "a new finding")
        for cell in ran
        for finding in cell.findings
        if finding.check in RESULT_CHECKS
    }
    count = len({(case, pipeline) for case, pipeline, _ in wrong})
    yield f"results differ from eager's in {count} cells{_name_rest({slug for *_, slug in wrong})}"


def _name_rest(slugs: set[str]) -> str:
    return f"; what remains: {join_names(sorted(slugs), None)}" if slugs else ""


def _list_faults(cell: Cell) -> list[Finding]:
    """Return the findings, without those that every fix brings: a changed snapshot, a lost pin."""
    return [
        finding
        for finding in cell.findings
        if finding.check != "snapshot" and finding.kind != "vanished"
    ]


def _list_shown(cells: Iterable[Cell]) -> set[str]:
    return {finding.known for cell in cells for finding in cell.findings if finding.known}
