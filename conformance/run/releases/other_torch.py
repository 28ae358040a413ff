"""Calling `conformance` in the interpreter of another torch."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from conformance.data.errors import InputError
from conformance.data.options import RunOptions
from conformance.data.results import Report
from conformance.report.json_file import read_report, to_json
from conformance.run.releases.interpreters import environment_for, interpreter_for, with_torch_of
from conformance.run.rerun import judging_flags, spell_flags

# -P keeps the current folder, which may be a torch checkout, off the module path.
_CONFORMANCE = ("-P", "-m", "conformance")
_LAST_LINES = 15


def _conformance_on(torch: str, device: str) -> tuple[list[str], dict[str, str]]:
    """Return the command that starts `conformance` on that torch, and its environment variables."""
    python = interpreter_for(torch, device)
    return [str(python), *_CONFORMANCE], with_torch_of(torch, environment_for(python))


def call_on(torch: str, arguments: Sequence[str]) -> int:
    """Call `conformance` on that torch, let it print, and return its exit status."""
    device = "cuda" if {"cuda", "--device=cuda"} & {*arguments} else "cpu"
    command, environment = _conformance_on(torch, device)
    return subprocess.run([*command, *arguments], env=environment, check=False).returncode


def report_on(torch: str, options: RunOptions, cells_of: Report | None = None) -> Report:
    """Run the cells on that torch without snapshots, and return the report.

    With `cells_of`, only the cells that this report has are run.
    """
    command, environment = _conformance_on(torch, options.device)
    print(f"running on {torch}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        file, earlier = Path(folder, "report.json"), Path(folder, "earlier.json")
        if cells_of:
            earlier.write_bytes(to_json(cells_of))
        flags = judging_flags(replace(options, snapshots=None, no_snapshots=True)) | {
            "--pipeline": list(options.pipelines),
            "-k": options.keyword,
            "--cells-of": cells_of and earlier,
            "-n": options.workers is not None and str(options.workers),
            "--accept": options.accept,
            "--json": file,
        }
        done = subprocess.run(
            [*command, "run", *spell_flags(flags), *map(Path.absolute, options.paths)],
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
