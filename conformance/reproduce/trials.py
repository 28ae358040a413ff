"""Running a case's text, to see whether it has the finding of an audit."""

import re
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from conformance.baselines.defects import judge_cell
from conformance.data.ops import short_name
from conformance.data.results import Cell, Finding, Status
from conformance.report.causes import error_of
from conformance.report.places import passes_by_stage
from conformance.run.cell import CellRequest, run_file
from conformance.run.runner import Runner


@dataclass(frozen=True)
class Reproduction:
    """A case file that has the wanted finding, with the cell that showed it."""

    file: Path
    cell: Cell
    finding: Finding


class Trials:
    """Runs candidate cases, each once and in a fork of this warm process."""

    def __init__(
        self, runner: Runner, request: CellRequest, cell: Cell, finding: Finding, folder: Path
    ) -> None:
        self._runner, self._request, self._folder = runner, request, folder
        alone = Cell(request.case, request.pipeline, Status.FAILED, (finding,))
        alone = judge_cell(alone, request.defects, request.environment, request.question)
        self.wanted = (*alone.findings, finding)[0]
        self._needs_kernels = "kernels" in passes_by_stage(cell, finding.stage)
        self._tried: dict[str, Reproduction | None] = {}

    def __len__(self) -> int:
        return len(self._tried)

    def shown_by(self, text: str) -> Reproduction | None:
        """Run the text as a case, and return its reproduction if it has the wanted finding."""
        if text not in self._tried:
            file = self._folder / f"trial_{len(self._tried)}.py"
            file.write_text(text, encoding="utf-8")
            work = partial(_run, file, self._request, self._needs_kernels)
            cell = self._runner.run_work(work, self._request, worth_warming=True)
            same = (
                Reproduction(file, cell, each)
                for each in cell.findings
                if self._is_same(each, file)
            )
            self._tried[text] = next(same, None)
        return self._tried[text]

    def _is_same(self, finding: Finding, file: Path) -> bool:
        """Whether this is the wanted finding. A user's culprit may have been copied to `file`."""
        ours, theirs = finding.culprit, self.wanted.culprit
        if ours and theirs and ours.file not in (theirs.file, str(file)):
            return False
        return _identity(finding) == _identity(self.wanted)


def _identity(finding: Finding) -> object:
    """Return what two findings share if they are the same fault.

    With less, a smaller model could slip to another fault of the same culprit.
    """
    return (
        (finding.check, finding.kind, finding.stage),
        (finding.culprit and finding.culprit.function, finding.pattern),
        finding.known or (finding.node and short_name(finding.op or "")),
        re.findall("[A-Za-z]+", error_of(finding))[:5],
    )


def _run(file: Path, request: CellRequest, needs_kernels: bool) -> Cell:
    from conformance.capture.pipelines.inductor import without_kernels

    with (
        without_kernels() if request.pipeline == "inductor" and not needs_kernels else nullcontext()
    ):
        return run_file(file, request)
