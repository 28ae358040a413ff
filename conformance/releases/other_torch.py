"""Calling `conformance run` in the interpreter of another torch."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from conformance.basics.errors import InputError
from conformance.data.results import Report
from conformance.releases.interpreters import environment_for, interpreter_for
from conformance.report.json_file import read_report

# -P keeps the current folder, which may be a torch checkout, off the module path.
_RUN = ("-P", "-m", "conformance", "run")
_LAST_LINES = 15


@dataclass(frozen=True)
class Selection:
    """The cells to run."""

    paths: Sequence[Path]
    pipelines: Sequence[str] = ()
    device: str = "cpu"
    options: Sequence[str] = ()  # any others of `conformance run`

    def arguments(self) -> list[str]:
        pipelines = (f"--pipeline={name}" for name in self.pipelines)
        paths = (str(path.absolute()) for path in self.paths)
        return [*pipelines, f"--device={self.device}", *self.options, *paths]


def run_on(torch: str, arguments: Sequence[str]) -> int:
    """Call `conformance run` on that torch, let it print, and return its exit status."""
    python = interpreter_for(torch, "cuda" if {"cuda", "--device=cuda"} & {*arguments} else "cpu")
    command = [str(python), *_RUN, *arguments]
    return subprocess.run(command, env=environment_for(python), check=False).returncode


def report_on(torch: str, selection: Selection) -> Report:
    """Run the cells on that torch without snapshots, and return the report."""
    python = interpreter_for(torch, selection.device)
    environment = environment_for(python)
    print(f"running on {torch}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "report.json")
        done = subprocess.run(
            [str(python), *_RUN, "--no-snapshots", f"--json={file}", *selection.arguments()],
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
