"""Generate docs/generated/known-defects.md, and the README's count of defects."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from conformance.baselines.defects import DEFECTS_FILE, Defect
from conformance.baselines.ratings import rate
from conformance.baselines.suite import Suite
from conformance.baselines.syntax import read_syntax
from conformance.data.case import as_names
from conformance.data.errors import InputError
from conformance.data.files import read_text
from conformance.data.results import HARMS
from tools.project import CASES, GENERATED, recorded, regenerate, rewrite, run

PAGE = GENERATED / "known-defects.md"
README = Path("README.md")

_TOOL = "tools.docs.known_defects"
_INTRODUCTION = """# The known defects of torch

Each table holds the root causes with one [harm](../reference/known-defects.md#harm). An entry with
↳ has the root above it. ● marks a recorded release that has the defect on the CPU, and `simulated`
marks a defect that only [the simulated GPU](../cuda.md#the-simulated-gpu) has shown. A range of
releases is untested beyond its marks. An entry without a link may still have been reported.
"""
_HEADINGS = ("Wrong results", "Breaks", "Misleads", "No harm shown", "By design")
_README_ITEM = re.compile(r"^- \*\*Defects\.\*\* .*\n(?:  .*\n)*", re.MULTILINE)
# Silently wrong under `torch.compile`'s default settings.
_WORST = {
    "backward-recomputes-from-overwritten-input": "a gradient that is computed from an "
    "overwritten buffer",
    "python-random-has-wrong-dtype": "garbage in place of a float from Python's `random`",
    "aliased-inputs-wrong-output": "wrong elements in a returned view of an aliased input",
}


def _rank(defect: Defect) -> int:
    """Return the position of the entry's heading."""
    return len(HARMS) if defect.design else HARMS.index(defect.harm or HARMS[-1])


def group_by_root(defects: Sequence[Defect]) -> list[list[Defect]]:
    """Group entries by root, with the root first. The groups that do most harm come first."""
    groups = defaultdict(list)
    for defect in sorted(defects, key=lambda entry: (bool(entry.root), _rank(entry), entry.slug)):
        groups[defect.root or defect.slug].append(defect)
    return sorted(groups.values(), key=lambda group: (min(map(_rank, group)), group[0].slug))


def write_tables(defects: Sequence[Defect], releases: Sequence[str]) -> Iterator[str]:
    """Yield the lines of one table for each harm, which holds the roots whose worst it is."""
    groups = group_by_root(defects)
    for rank, heading in enumerate(_HEADINGS):
        entries = [entry for group in groups if min(map(_rank, group)) == rank for entry in group]
        counts = [sum(entry.affects(release, "cpu") for entry in entries) for release in releases]
        roots = sum(not entry.root for entry in entries)
        rows = [
            ["defect", *releases, "case"],
            ["---", *[":-:"] * len(releases), "---"],
            *([_describe(e), *(_mark(e, r) for r in releases), _pin(e)] for e in entries),
            [f"**{len(entries)} entries, {roots} roots**", *map(str, counts), ""],
        ]
        yield from [f"## {heading}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]


def _mark(defect: Defect, release: str) -> str:
    if defect.affects(release, "cpu"):
        return "●"
    if defect.affects(release, "cuda"):
        return "simulated" if "simulated" in defect.devices else "CUDA"
    return ""


def _describe(defect: Defect) -> str:
    patch = "" if defect.root else rate(defect).patch
    facts = [
        f"`{defect.torch}`",
        f"`{defect.harm}`" if defect.root or defect.design else "",
        f"[upstream]({defect.upstream})" if defect.upstream else "",
        f"[patch](../../{patch})" if patch else "",
    ]
    lines = [
        f"{'↳ ' * bool(defect.root)}`{defect.slug}` ({', '.join(filter(None, facts))})",
        _escape(defect.summary),
        f"*On purpose:* {_escape(defect.design)}" if defect.design else "",
        f"*Workaround:* {_escape(defect.workaround)}" if defect.workaround else "",
    ]
    return "<br>".join(filter(None, lines))


def _escape(text: str) -> str:
    return re.sub(r"[\\|<*_\[]", r"\\\g<0>", " ".join(text.split()))


def _pin(defect: Defect) -> str:
    pin, shown_by = f"{_link(defect.case)}, `{defect.pipeline}`", defect.shown_by or defect.case
    return pin if shown_by == defect.case else f"{pin}<br>harm: {_link(shown_by)}"


def _link(case: str) -> str:
    return f"[{case}](../../{CASES}/{case}.py)"


def write_readme_item(defects: Sequence[Defect], release: str) -> str:
    """Count the roots that this release has on the CPU, by the worst that each does there."""
    groups = group_by_root([defect for defect in defects if defect.affects(release, "cpu")])
    ranks = {group[0].root or group[0].slug: min(map(_rank, group)) for group in groups}
    if stale := [slug for slug in _WORST if ranks.get(slug) != 0]:
        raise InputError(f"{stale[0]} gives no wrong results on {release}: choose another worst")
    counts, worst = Counter(ranks.values()), list(_WORST.values())
    text = (
        f"- **Defects.** On torch {release}, {counts[0]} root causes give silently wrong results, "
        f"{counts[1]} crash torch or break a tool that reads the metadata, and {counts[2]} send "
        f"you to the wrong line. {counts[3]} more have no shown harm, and {counts[4]} are by "
        f"design. The worst are {worst[0]}, {worst[1]}, and {worst[2]}. "
        f"[The ratings]({PAGE}) are model-labelled."
    )
    return textwrap.fill(text, 104, subsequent_indent="  ", break_on_hyphens=False) + "\n"


def check_entry(defect: Defect, roots: set[str]) -> None:
    """Raise if an entry is unrated, or names a cell, case or root that does not exist."""
    entry = f"{CASES / DEFECTS_FILE}: {defect.slug}"
    for case in filter(None, [defect.case, defect.shown_by]):
        if not (CASES / f"{case}.py").is_file():
            raise InputError(f"{entry}: there is no case {case}")
    pipelines = read_syntax(CASES / f"{defect.case}.py").pipelines
    if pipelines and defect.pipeline not in pipelines:
        raise InputError(f"{entry}: {defect.case} does not run {defect.pipeline}")
    if not defect.harm:
        raise InputError(f"{entry}: it needs a `harm`, one of {', '.join(HARMS)}")
    if defect.harm == "breaks" and not defect.shown_by:
        raise InputError(f"{entry}: `breaks` needs `shown_by`, the case that shows it")
    explained = {defect.case}.union(*(as_names(match.case) for match in defect.match))
    if defect.shown_by and defect.shown_by not in explained:
        raise InputError(f"{entry}: none of its matches is about {defect.shown_by}")
    if defect.root and defect.root not in roots:
        raise InputError(f"{entry}: its root must be another entry that has no `root`")


def write_page(*, check: bool = False) -> None:
    """Check the entries and write their tables. With `check`, exit if the page is out of date."""
    defects = Suite.around(CASES).own_defects()
    roots = {defect.slug for defect in defects if not defect.root}
    for defect in defects:
        check_entry(defect, roots)
    tables = write_tables(defects, recorded().releases.get("cpu", ()))
    regenerate(PAGE, _TOOL, "\n".join([_INTRODUCTION, *tables]), check=check)


@click.command()
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if a page is out of date.")
def main(check: bool) -> None:
    write_page(check=check)
    item = write_readme_item(Suite.around(CASES).own_defects(), recorded().default)
    readme, found = _README_ITEM.subn(lambda _: item, read_text(README))
    if not found:
        raise InputError(f"{README} lacks the item **Defects.**")
    rewrite(README, _TOOL, readme, check=check)


if __name__ == "__main__":
    run(main)
