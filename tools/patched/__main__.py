"""Apply the patches to a copy of torch, and check that they end their defects and harm nothing."""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from conformance.baselines.defects import Defect
from conformance.baselines.suite import Suite
from conformance.data.errors import InputError, unknown
from conformance.data.results import Report
from conformance.report.json_file import read_report
from tools.patched.judging import find_problems, list_ended, set_aside_uncovered, summarize_suite
from tools.patched.torch_copy import Patch, TorchCopy, read_patch
from tools.project import CASES, REPORTS, run

PATCHES = Path("patches")
# Always the same folder: its path is in the keys of Inductor's cache of C++ kernels.
COPY = Path("build/patched")
OUTPUT = REPORTS / "patched"
STEPS = ("alone", "tests", "suite")
WITHOUT_TEST = {
    "extern-kernel-mapped-to-an-alias": "`reproduce` writes no script about a kernel's nodes",
    "kernel-claims-its-producers": "`reproduce` writes no script about a kernel's nodes",
}


@click.command(help=__doc__)
@click.argument("roots", nargs=-1)
@click.option(
    "--step",
    "steps",
    type=click.Choice(STEPS),
    multiple=True,
    default=STEPS,
    help="Only this check; repeatable.",
)
@click.option("-n", "workers", default="", metavar="N", help="Workers for the whole suite.")
def main(roots: tuple[str, ...], steps: tuple[str, ...], workers: str) -> None:
    defects = Suite(CASES).own_defects()
    patches = select_patches(roots, defects)
    copy = TorchCopy(find_torch(patches), COPY)
    copy.create()
    OUTPUT.mkdir(parents=True, exist_ok=True)
    checks = {
        "alone": check_alone(copy, patches, defects),
        "tests": check_tests(copy, patches),
        "suite": check_suite(copy, patches, defects, workers),
    }
    problems = [
        f"torch/{path} depends on the order of the patches"
        for path in copy.list_order_dependent(patches)
    ]
    for step in dict.fromkeys(steps):
        problems += checks[step]
    for problem in problems:
        click.echo(f"problem: {problem}")
    click.echo(f"{len(patches)} patches, {len(problems)} problems; reports are in {OUTPUT}")
    raise SystemExit(1 if problems else 0)


def select_patches(roots: tuple[str, ...], defects: tuple[Defect, ...]) -> list[Patch]:
    """Read the patches of these roots, or all, in the order of their names."""
    patches = {file.stem: read_patch(file) for file in sorted(PATCHES.glob("*.patch"))}
    if not patches:
        raise InputError(f"no patch in {PATCHES}: run this from the repository root")
    slugs = {defect.slug for defect in defects}
    for root in patches.keys() - slugs:
        raise InputError(f"{patches[root].file} is named after no known defect")
    for root in set(roots) - patches.keys():
        raise unknown("patch", root, patches)
    return [patch for root, patch in patches.items() if not roots or root in roots]


def find_torch(patches: list[Patch]) -> Path:
    """Return the folder of the installed torch, which must be the release that the patches fit."""
    release = importlib.metadata.version("torch").partition("+")[0]
    for patch in patches:
        if patch.release != release:
            raise InputError(f"{patch.file} fits torch {patch.release}, and this is {release}")
    spec = importlib.util.find_spec("torch")
    assert spec and spec.origin
    return Path(spec.origin).parent


def check_alone(
    copy: TorchCopy, patches: list[Patch], defects: tuple[Defect, ...]
) -> Iterator[str]:
    """Apply each patch alone, and run the cells that pin the entries of its root."""
    for patch in patches:
        ended = list_ended([patch], defects)
        files = sorted({f"{CASES / defect.case}.py" for defect in ended})
        pipelines = sorted({f"--pipeline={defect.pipeline}" for defect in ended})
        with copy.patched([patch]):
            report = run_cases(copy, patch.root, [*files, *pipelines, "-n0"])
        report, uncovered = set_aside_uncovered(report, ended)
        problems = [f"{patch.root} alone: {problem}" for problem in find_problems(report, ended)]
        outcome = "has problems" if problems else f"ends {', '.join(d.slug for d in ended)}"
        also = f", and uncovers more of {', '.join(uncovered)}" if uncovered else ""
        click.echo(f"{patch.file.name} {outcome}{also}")
        yield from problems


def check_tests(copy: TorchCopy, patches: list[Patch]) -> Iterator[str]:
    """Have `reproduce` write a failing test for each root, and run them all on the patched copy."""
    folder = OUTPUT / "tests"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for patch in patches:
        if reason := WITHOUT_TEST.get(patch.root):
            click.echo(f"{patch.root} has no test: {reason}")
            continue
        file = folder / f"test_{patch.root.replace('-', '_')}.py"
        command = ["conformance", "reproduce", "--defect", patch.root, "--test", str(file)]
        written = run_module(command, os.environ)
        if written.returncode:
            file.unlink(missing_ok=True)
            yield f"{patch.root} has no test that fails without the patch:\n{tail(written)}"
    with copy.patched(patches):
        ran = run_module(["unittest", "discover", "--start-directory", str(folder)], copy.variables)
    (OUTPUT / "tests.log").write_text(ran.stdout, encoding="utf-8")
    if ran.returncode:
        yield f"tests fail on the patched copy; see {OUTPUT / 'tests.log'}:\n{tail(ran)}"
    else:
        count = len(list(folder.glob("test_*.py")))
        click.echo(f"{count} files of tests fail on the release, and pass with the patches")


def check_suite(
    copy: TorchCopy, patches: list[Patch], defects: tuple[Defect, ...], workers: str
) -> Iterator[str]:
    """Apply the patches together, and run every case."""
    with copy.patched(patches):
        report = run_cases(copy, "suite", [f"-n{workers}"] if workers else [])
    click.echo("\n".join(summarize_suite(report)))
    for problem in find_problems(report, list_ended(patches, defects)):
        yield f"all patches: {problem}"


def run_cases(copy: TorchCopy, name: str, arguments: list[str]) -> Report:
    """Run cases on the copy. The exit status says nothing, since a fix changes snapshots."""
    file = OUTPUT / f"{name}.json"
    file.unlink(missing_ok=True)
    ran = run_module(["conformance", "run", "--json", str(file), *arguments], copy.variables)
    if not file.exists():
        raise InputError(f"the run for {name} wrote no report:\n{tail(ran)}")
    return read_report(file)


def run_module(
    command: list[str], variables: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-m", *command],
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def tail(ran: subprocess.CompletedProcess[str]) -> str:
    return "\n".join(ran.stdout.splitlines()[-8:])


if __name__ == "__main__":
    run(main)
