"""Certifying a script or a test: it fails on its findings, and passes with the right values."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec

from conformance.data.plain import Plain
from conformance.data.results import Finding
from conformance.reproduce.script import Reproducer, load_template
from conformance.torch_internals import inductor_cache

PASSES = "it passes"


class _Failure(Plain, frozen=True):
    """One error of a reproducer, as templates/certify.py.jinja writes it."""

    error: str  # the traceback
    is_assertion: bool = False  # one that we wrote, and not one inside torch or the model
    error_when_mended: str = ""


def why_not_reproduced(
    reproducer: Reproducer,
    seconds: float,
    python: Path = Path(sys.executable),
    variables: Mapping[str, str] | None = None,
) -> str | None:
    """Run the reproducer, and say why it does not show its findings. Return None if it does."""
    with tempfile.TemporaryDirectory() as folder:
        driver = write_driver(reproducer, Path(folder))
        command = [str(python), inductor_cache.__file__, str(driver)]
        try:
            ran = subprocess.run(
                command, env=variables, capture_output=True, timeout=seconds, check=False
            )
        except subprocess.TimeoutExpired:
            return f"it ran for more than {seconds:g} s"
        return judge_failures(reproducer, Path(folder), ran.stderr.decode(errors="replace"))


def write_driver(reproducer: Reproducer, folder: Path) -> Path:
    """Write the reproducer, and the program that runs it and lists its failures."""
    (folder / "reproducer.py").write_text(reproducer.text, encoding="utf-8")
    assertions = [(assertion.statements, assertion.fix) for _, assertion in reproducer.asserted]
    text = load_template("certify").render(assertions=assertions, is_test=reproducer.is_test)
    (folder / "certify.py").write_text(text, encoding="utf-8")
    return folder / "certify.py"


def judge_failures(reproducer: Reproducer, folder: Path, output: str) -> str | None:
    """Say how the failures that the driver has listed differ from the findings, if they do."""
    listing = folder / "failures.json"
    if not listing.exists():  # it crashed or exited
        return f"it fails in another way:\n{_last_lines(output)}"
    failures = msgspec.json.decode(listing.read_bytes(), type=list[_Failure])
    if not failures:
        return PASSES
    errors = [finding for finding, _ in reproducer.asserted if finding.kind == "raised"]
    for failure in failures:
        if failure.error_when_mended:
            return f"it fails even with the right value:\n{_last_lines(failure.error_when_mended)}"
        if not (failure.is_assertion or any(_is_raised(error, failure) for error in errors)):
            return f"it fails in another way:\n{_last_lines(failure.error)}"
    if len(failures) != len(reproducer.asserted):
        return f"it fails in {len(failures)} of its {len(reproducer.asserted)} checks"
    return None


def _is_raised(finding: Finding, failure: _Failure) -> bool:
    """Whether the failure has the type of error that the finding holds."""
    error_type = re.split(r"[:\n]", finding.actual)[0]
    return bool(re.search(rf"^[\w.]*\b{re.escape(error_type)}\b", failure.error, re.MULTILINE))


def _last_lines(text: str) -> str:
    return "\n".join(text.splitlines()[-8:])
