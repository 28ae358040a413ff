"""Narrow known-defect entries for the findings that nothing explains."""

import glob
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path

from packaging.version import Version

from conformance.checks.rule import check_names
from conformance.data.results import Cell, Environment, Finding
from conformance.data.trace import Culprit
from conformance.records.defects import faulty_keys

_HEADER = """\
# Drafts. Reproduce each without the harness, then name it, describe it, set its range of releases
# and move it to known_defects.toml. An entry does not load until it has a summary.
"""
_WIDTH = 100

Found = list[tuple[Cell, Finding]]


def draft_defects(cells: Iterable[Cell], environment: Environment) -> str:
    """For a person to finish. Empty if no finding is one that a defect can explain."""
    unfinished = {"summary": "", "torch": f"=={_release(environment)}.*"}
    entries = [
        _entry({**_head(slug, found, environment), **unfinished}, found, Path.cwd())
        for slug, found in _faults(cells, ()).items()
    ]
    return "\n".join([_HEADER, *entries]) if entries else ""


def accepted_defects(
    cells: Iterable[Cell], environment: Environment, folder: Path, taken: Collection[str]
) -> list[str]:
    """Finished entries for an audit's findings, for a file in `folder` that has the slugs `taken`.

    They hold from this release on, so that an upgrade shows only what it changes.
    """
    return [
        _entry(_head(slug, found, environment) | _for_audit(*found[0]), found, folder)
        for slug, found in _faults(cells, taken).items()
    ]


def model_name(audited: str) -> str:
    """Without its folder, which depends on where the command is run."""
    return audited.rpartition("/")[2]


def _for_audit(cell: Cell, finding: Finding) -> dict[str, object]:
    return {"case": model_name(cell.case), "any_expectation": finding.check == "expect"}


def _release(environment: Environment) -> str:
    version = Version(environment.torch)
    return f"{version.major}.{version.minor}"


def _faults(cells: Iterable[Cell], taken: Collection[str]) -> dict[str, Found]:
    """By slug: what one culprit does to one field."""
    faults: dict[object, Found] = defaultdict(list)
    for cell in cells:
        for each in cell.unexplained:
            if each.check in check_names():
                blamed = each.culprit.name if each.culprit else (cell.case, each.stage)
                faults[blamed, each.pattern, each.check, each.field, each.kind].append((cell, each))
    named: dict[str, Found] = {}
    for found in faults.values():
        named[next(s for s in _slugs(found[0][1]) if s not in taken and s not in named)] = found
    return named


def _slugs(finding: Finding) -> Iterator[str]:
    blamed = finding.culprit.function if finding.culprit else finding.stage
    words = f"{finding.pattern or blamed} {finding.field or finding.check} {finding.kind}"
    slug = "-".join(re.findall("[a-z0-9]+", words.lower()))
    yield slug
    yield from (f"{slug}-{number}" for number in count(2))


def _head(slug: str, found: Found, environment: Environment) -> dict[str, object]:
    cell, finding = found[0]
    stages = ", ".join(dict.fromkeys(each.stage or "" for _, each in found))
    blamed = f", by {finding.culprit.function}" if finding.culprit else ""
    return {
        "slug": slug,
        "summary": f"{finding.field or finding.check} {finding.kind} at {stages}{blamed}.",
        "torch": f">={_release(environment)}",
        "devices": [environment.device],
        "case": cell.case,
        "pipeline": cell.pipeline,
    }


def _entry(head: Mapping[str, object], found: Found, folder: Path) -> str:
    """Ops and pipelines are listed together only where each op was found in each pipeline."""
    ops: dict[tuple[str, str], set[str]] = defaultdict(set)
    for cell, finding in found:
        ops[_table(_match(cell, finding, folder)), cell.pipeline].update(filter(None, [finding.op]))
    pipelines: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (match, pipeline), names in ops.items():
        pipelines[match, tuple(sorted(names))].append(glob.escape(pipeline))
    matches = (
        f"[[defect.match]]\n{match}{_table({'pipeline': names, 'op': list(its_ops)})}"
        for (match, its_ops), names in pipelines.items()
    )
    return f"[[defect]]\n{_table(head)}{''.join(matches)}"


def _match(cell: Cell, finding: Finding, folder: Path) -> dict[str, object]:
    """All that sets a fault apart, and nothing that an edit or a move of the project changes."""
    names = {name: getattr(finding, name) for name in ("stage", "inductor_pass", "pattern")}
    match: dict[str, object] = {
        "check": finding.field or finding.check,
        "kind": finding.kind,
        "culprit": finding.culprit and _culprit(finding.culprit, folder),
        **{name: glob.escape(value) for name, value in names.items() if value},
        "message": glob.escape(finding.message),
        "keys": sorted(faulty_keys(finding)),
        "traits": list(finding.traits),
    }
    if finding.kind == "raised":
        start = re.match(r"[^\n\d/]{0,80}", str(finding.actual))  # numbers and paths vary
        match["error"] = "^" + re.escape(start[0] if start else "").replace("\\ ", " ")
    elif not finding.op:  # with no node to tell it by, it is this model's alone
        name = glob.escape(model_name(cell.case))
        match["case"] = [name, f"*/{name}"]
    return match


def _culprit(culprit: Culprit, folder: Path) -> str:
    file, function = Path(culprit.file), glob.escape(culprit.function)
    if not file.is_absolute() and file.suffix == ".py":  # an installed package's
        return glob.escape(culprit.name)
    if not file.is_file():  # such as a notebook's cell, whose name changes with each start
        return f"*:{function}"
    relative = glob.escape(os.path.relpath(file.resolve(), folder.resolve()))
    return f"{'' if relative.startswith('../') else './'}{relative}:{function}"


def _table(fields: Mapping[str, object]) -> str:
    given = {name: value for name, value in fields.items() if value or name == "summary"}
    return "".join(_assignment(name, value) for name, value in given.items())


def _assignment(name: str, value: object) -> str:
    line = f"{name} = {json.dumps(value, ensure_ascii=False)}"
    if len(line) > _WIDTH:
        line = f"{name} = {json.dumps(value, ensure_ascii=False, indent=2)}"
    return line + "\n"
