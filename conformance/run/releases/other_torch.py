"""Calling `conformance` in the interpreter of another torch."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from conformance.data.errors import InputError
from conformance.data.results import Report
from conformance.report.json_file import read_report, to_json
from conformance.run.releases.interpreters import environment_for, interpreter_for, with_torch_of

# -P keeps the current folder, which may be a torch checkout, off the module path.
_CONFORMANCE = ("-P", "-m", "conformance")
_LAST_LINES = 15


@dataclass(frozen=True)
class Selection:
    """The cells to run."""

    paths: Sequence[Path]
    pipelines: Sequence[str] = ()
    device: str = "cpu"
    options: Sequence[str] = ()  # any others of `conformance run`

    def adding(self, *options: str) -> "Selection":
        return replace(self, options=(*self.options, *options))

    def arguments(self) -> list[str]:
        pipelines = (f"--pipeline={name}" for name in self.pipelines)
        paths = (str(path.absolute()) for path in self.paths)
        return [*pipelines, f"--device={self.device}", *self.options, *paths]


def _conformance_on(torch: str, device: str) -> tuple[list[str], dict[str, str]]:
    """Return the command that starts `conformance` on that torch, and its environment variables."""
    python = interpreter_for(torch, device)
    return [str(python), *_CONFORMANCE], with_torch_of(torch, environment_for(python))


def call_on(torch: str, arguments: Sequence[str]) -> int:
    """Call `conformance` on that torch, let it print, and return its exit status."""
    device = "cuda" if {"cuda", "--device=cuda"} & {*arguments} else "cpu"
    command, environment = _conformance_on(torch, device)
    return subprocess.run([*command, *arguments], env=environment, check=False).returncode


def report_on(torch: str, selection: Selection) -> Report:
    """Run the cells on that torch without snapshots, and return the report."""
    command, environment = _conformance_on(torch, selection.device)
    print(f"running on {torch}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "report.json")
        done = subprocess.run(
            [*command, "run", "--no-snapshots", f"--json={file}", *selection.arguments()],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        report = read_report(file) if file.exists() else None
    if report is None or report.partial or not report.cells:
        output = "\n".join(done.stdout.strip().splitlines()[-_LAST_LINES:])
        raise InputError(f"the run on {torch} gave no whole report. Its last output:\n{output}")
    return report


def same_cells_on(torch: str, old: Report, selection: Selection) -> Report:
    """Run on that torch those cells of the selection that the report has."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "old.json")
        file.write_bytes(to_json(old))
        return report_on(torch, selection.adding(f"--cells-of={file}"))
