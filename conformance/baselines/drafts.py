"""Writing narrow known-defect entries, as TOML, for the findings that nothing explains."""

import glob
import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path

from packaging.version import Version

from conformance.data.annotations import faulty_keys
from conformance.data.results import UNJUDGED, Cell, Environment, Finding
from conformance.data.trace import UNMEASURED, Culprit
from conformance.judge.fields import check_names

_HEADER = """\
# Drafts. Reproduce each without the harness, then name it, describe it, set its range of releases
# and move it to known_defects.toml. An entry does not load until it has a summary.
"""
_WIDTH = 100
_ROOM_TO_GROW = 1.5  # an accepted error may be this many times as large on other inputs
_LONGEST_MESSAGE = 1000
_VARYING = re.compile(
    r"""(?<=File\ ")[^"\n]*",\ line\ \d+            # a frame of a traceback
    | (?<![\w./])/(?:[^/\n:"'`,()]+/)+[\w.-]*(?::\d+)?  # a path, and its line
    | (?<=\.py:)\d+ | (?<=<eval_with_key>\.)\d+""",
    re.VERBOSE,
)

Found = list[tuple[Cell, Finding]]


def draft_defects(cells: Iterable[Cell], environment: Environment) -> str:
    """Return entries for the new findings, for a person to finish.

    The text is empty if no finding is one that a defect can explain.
    """
    unfinished = {"summary": "", "torch": f"=={_release(environment)}.*"}
    entries = [
        _entry({**_head(slug, found, environment), **unfinished}, found, Path.cwd())
        for slug, found in _faults(cells, ()).items()
    ]
    return "\n".join([_HEADER, *entries]) if entries else ""


def accepted_defects(
    cells: Iterable[Cell],
    environment: Environment,
    folder: Path,
    taken: Collection[str],
    *,
    pinned: bool = False,
) -> list[str]:
    """Return finished entries for an audit's new findings, or a suite's, whose cases pin them.

    They are for a file in `folder` that already has the slugs `taken`. They hold from this release
    on, so that an upgrade shows only what it changes.
    """
    return [
        _entry(
            _head(slug, found, environment) | ({} if pinned else _for_audit(*found[0])),
            found,
            folder,
        )
        for slug, found in _faults(cells, taken).items()
    ]


def model_name(audited: str) -> str:
    """Return a model's name without its folder, which depends on where the command is run."""
    return audited.rpartition("/")[2]


def _for_audit(cell: Cell, finding: Finding) -> dict[str, object]:
    return {"case": model_name(cell.case), "any_expectation": finding.check == "expect"}


def _release(environment: Environment) -> str:
    version = Version(environment.torch)
    return f"{version.major}.{version.minor}"


def _faults(cells: Iterable[Cell], taken: Collection[str]) -> dict[str, Found]:
    """Group the new findings by what one culprit does to one field, each under a new slug."""
    faults: dict[object, Found] = defaultdict(list)
    for cell in cells:
        for each in cell.unexplained:
            if each.check in check_names() and each.kind != UNJUDGED:
                blamed = each.culprit.name if each.culprit else (cell.case, each.stage)
                faults[blamed, each.pattern, each.check, each.field, each.kind].append((cell, each))
    named: dict[str, Found] = {}
    for found in faults.values():
        named[next(s for s in _slugs(found[0][1]) if s not in taken and s not in named)] = found
    return named


def _slugs(finding: Finding) -> Iterator[str]:
    """Yield a slug for the finding, and then numbered variants of it without end."""
    blamed = finding.culprit.function if finding.culprit else finding.stage
    words = f"{finding.pattern or blamed} {finding.field or finding.check} {finding.kind}"
    slug = "-".join(re.findall("[a-z0-9]+", words.lower()))
    yield slug
    yield from (f"{slug}-{number}" for number in count(2))


def _head(slug: str, found: Found, environment: Environment) -> dict[str, object]:
    """Return the fields of a `[[defect]]` table, without its matches."""
    cell, finding = found[0]
    stages = ", ".join(dict.fromkeys(each.stage or "" for _, each in found))
    blamed = f", by {finding.culprit.function}" if finding.culprit else ""
    return {
        "slug": slug,
        "summary": f"{finding.field or finding.check} {finding.kind} at {stages}{blamed}.",
        "torch": f">={_release(environment)}",
        "devices": [environment.hardware],
        "case": cell.case,
        "pipeline": cell.pipeline,
    }


def _entry(head: Mapping[str, object], found: Found, folder: Path) -> str:
    """Write one `[[defect]]` table with its matches.

    Ops and pipelines are listed together only where each op was found in each pipeline.
    """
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
    """Return the fields of a match for the finding.

    They hold all that sets the fault apart, and nothing that an edit or a move of the project
    changes.
    """
    names = {name: getattr(finding, name) for name in ("stage", "inductor_pass", "pattern")}
    match: dict[str, object] = {
        "check": finding.field or finding.check,
        "kind": finding.kind,
        "culprit": finding.culprit and _culprit(finding.culprit, folder),
        **{name: glob.escape(value) for name, value in names.items() if value},
        "message": glob.escape(finding.message),
        "keys": sorted(faulty_keys(finding.expected, finding.actual)),
        "traits": list(finding.traits),
    }
    if finding.kind == "raised" or finding.size == UNMEASURED:
        match["error"] = _whole_message(str(finding.actual))
    if finding.kind != "raised" and not finding.op:  # with no node, it is this model's alone
        name = glob.escape(model_name(cell.case))
        match |= {"case": [name, f"*/{name}"], "model": finding.model}
    if finding.size is not None:
        match["up_to"] = float(f"{finding.size * _ROOM_TO_GROW:.2g}")
    return match


def _whole_message(message: str) -> str:
    """Return a regular expression for this message that ignores its paths and line numbers."""
    # A finding cuts a long message short, at a place that depends on the length of its paths.
    kept = message[:_LONGEST_MESSAGE]
    if kept != message:
        kept = kept.rpartition("\n")[0] or kept
    steady = [re.escape(each).replace("\\ ", " ") for each in _VARYING.split(kept)]
    return "^" + ".*".join(steady) + ("$" if kept == message else "")


def _culprit(culprit: Culprit, folder: Path) -> str:
    """Return a `file:function` pattern for the culprit that survives a move of the project."""
    file, function = Path(culprit.file), glob.escape(culprit.function)
    if not file.is_absolute() and file.suffix == ".py":  # an installed package's
        return glob.escape(culprit.name)
    if not file.is_file():  # such as a notebook's cell, whose name changes with each start
        return f"*:{function}"
    relative = glob.escape(os.path.relpath(file.resolve(), folder.resolve()))
    return f"{'' if relative.startswith('../') else './'}{relative}:{function}"


def _table(fields: Mapping[str, object]) -> str:
    """Write the fields that have a value as TOML assignments."""
    given = {name: value for name, value in fields.items() if value or name == "summary"}
    return "".join(_assignment(name, value) for name, value in given.items())


def _assignment(name: str, value: object) -> str:
    line = f"{name} = {json.dumps(value, ensure_ascii=False)}"
    if len(line) > _WIDTH:
        line = f"{name} = {json.dumps(value, ensure_ascii=False, indent=2)}"
    return line.replace("\x7f", "\\u007f") + "\n"  # JSON allows this character as it is; TOML not
