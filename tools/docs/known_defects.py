"""Generate the table of known defects by release, in docs/reference/known-defects.md."""

import re
from collections.abc import Sequence
from pathlib import Path

import click

from conformance.baselines.defects import DEFECTS_FILE, Defect
from conformance.baselines.suite import Suite
from conformance.baselines.syntax import read_syntax
from conformance.data.errors import InputError
from tools.project import CASES, recorded, regenerate, run

PAGE = Path("docs/reference/known-defects.md")


def table(defects: Sequence[Defect], releases: Sequence[str]) -> str:
    counts = (str(sum(each.affects(release, "cpu") for each in defects)) for release in releases)
    rows = [
        ["defect", *releases, "pinned by"],
        ["---", *[":-:"] * len(releases), "---"],
        *(
            [_name(defect), *(_mark(defect, release) for release in releases), _pin(defect)]
            for defect in sorted(defects, key=lambda each: each.slug)
        ),
        [f"**{len(defects)} defects**", *counts, ""],
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _mark(defect: Defect, release: str) -> str:
    if defect.affects(release, "cpu"):
        return "●"
    if defect.affects(release, "cuda"):
        return "simulated" if "simulated" in defect.devices else "CUDA"
    return ""


def _name(defect: Defect) -> str:
    summary = re.sub(r"[\\|<*_\[]", r"\\\g<0>", " ".join(defect.summary.split()))
    upstream = f" ([upstream]({defect.upstream}))" if defect.upstream else ""
    return f"`{defect.slug}` (`{defect.torch}`)<br>{summary}{upstream}"


def _pin(defect: Defect) -> str:
    return f"[{defect.case}](../../{CASES}/{defect.case}.py), `{defect.pipeline}`"


def check_pins(defects: Sequence[Defect]) -> None:
    """Raise if an entry names a cell that does not exist, as its fix would go unnoticed."""
    for defect in defects:
        file, entry = CASES / f"{defect.case}.py", f"{CASES / DEFECTS_FILE}: {defect.slug}"
        if not file.is_file():
            raise InputError(f"{entry}: there is no case {defect.case}")
        if defect.pipeline not in (read_syntax(file).pipelines or [defect.pipeline]):
            raise InputError(f"{entry}: {defect.case} does not run {defect.pipeline}")


@click.command()
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if the table is out of date.")
def main(check: bool) -> None:
    releases = recorded().releases.get("cpu", ())
    defects = Suite.around(CASES).own_defects()
    check_pins(defects)
    regenerate(PAGE, "tools.docs.known_defects", table(defects, releases), check=check)


if __name__ == "__main__":
    run(main)
