"""What a report keeps of the known defects that it met: their summaries, harms and ways out."""

import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from conformance.baselines.defects import Defect
from conformance.baselines.suite import shipped_cases
from conformance.data.files import read_text
from conformance.data.results import Rating, Report

_FITS = re.compile(r"^Fits torch (\S+)\.$", re.MULTILINE)


def add_defects(report: Report, defects: Iterable[Defect]) -> Report:
    """Return the report with the summary and the rating of each defect that its findings name."""
    named = {finding.known or finding.cause for cell in report.cells for finding in cell.findings}
    met = [defect for defect in defects if defect.slug in named]
    return replace(
        report,
        defects={defect.slug: defect.summary for defect in met},
        ratings={defect.slug: rate(defect) for defect in met},
    )


def rate(defect: Defect) -> Rating:
    """Return an entry's rating, with the patch of its root if this project ships one."""
    root = defect.root or defect.slug
    rating = Rating(root, defect.harm, defect.design or "", defect.workaround or "")
    if patch := find_patch(defect):
        fits = _FITS.search(read_text(patch))
        return replace(rating, patch=f"patches/{patch.name}", patch_fits=fits[1] if fits else "")
    return rating


def find_patch(defect: Defect) -> Path | None:
    """Return the shipped patch that fixes the entry's root, if there is one."""
    # For another release, `cases` is a link in a folder that has nothing else of the project.
    patch = shipped_cases().resolve().parent / "patches" / f"{defect.root or defect.slug}.patch"
    return patch if patch.is_file() else None
