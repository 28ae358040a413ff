"""Writing narrow known-defect entries, as TOML, for the findings that nothing explains."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path

import tomlkit
from packaging.version import Version
from tomlkit.items import Array

from conformance.data.annotations import faulty_keys
from conformance.data.results import UNJUDGED, Cell, Environment, Finding
from conformance.data.trace import UNMEASURED, Culprit
from conformance.judge.fields import check_names

_HEADER = """\
# Draft entries. Reproduce each with torch alone, give it a slug, a summary, a `harm` and a range,
# and move it to known_defects.toml. An entry does not load until it has a summary.
"""
_WIDTH = 88  # of an array on one line
_LINE = re.compile(r":\d+( #\d+)?$")  # as in `train.py:41 #2`, a cell of a watch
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
        _write_entry({**_head(slug, found, environment), **unfinished}, found, Path.cwd())
        for slug, found in _group_findings(cells, ()).items()
    ]
    return "\n".join([_HEADER, *entries]) if entries else ""


def write_accepted(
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
        _write_entry(
            _head(slug, found, environment) | ({} if pinned else _for_audit(*found[0])),
            found,
            folder,
        )
        for slug, found in _group_findings(cells, taken).items()
    ]


def model_name(audited: str) -> str:
    """Return a model's name without its folder and line, which change while the model does not."""
    return _LINE.sub("", audited.rpartition("/")[2])


def _for_audit(cell: Cell, finding: Finding) -> dict[str, object]:
    return {"case": model_name(cell.case), "any_expectation": finding.check == "expect"}


def _release(environment: Environment) -> str:
    version = Version(environment.torch)
    return f"{version.major}.{version.minor}"


def _group_findings(cells: Iterable[Cell], taken: Collection[str]) -> dict[str, Found]:
    """Group the new findings by what one culprit does to one field, each under a new slug."""
    faults: dict[object, Found] = defaultdict(list)
    for cell in cells:
        for finding in cell.unexplained:
            if finding.check in check_names() and finding.kind != UNJUDGED:
                blamed = finding.culprit.name if finding.culprit else (cell.case, finding.stage)
                faults[blamed, finding.pattern, finding.check, finding.field, finding.kind].append(
                    (cell, finding)
                )
    named: dict[str, Found] = {}
    for found in faults.values():
        named[
            next(
                slug
                for slug in _propose_slugs(found[0][1])
                if slug not in taken and slug not in named
            )
        ] = found
    return named


def _propose_slugs(finding: Finding) -> Iterator[str]:
    """Yield a slug for the finding, and then numbered variants of it without end."""
    blamed = finding.culprit.function if finding.culprit else finding.stage
    words = f"{finding.pattern or blamed} {finding.field or finding.check} {finding.kind}"
    slug = "-".join(re.findall("[a-z0-9]+", words.lower()))
    yield slug
    yield from (f"{slug}-{number}" for number in count(2))


def _head(slug: str, found: Found, environment: Environment) -> dict[str, object]:
    """Return the fields of a `[[defect]]` table, without its matches."""
    cell, finding = found[0]
    stages = ", ".join(dict.fromkeys(finding.stage or "" for _, finding in found))
    blamed = f", by {finding.culprit.function}" if finding.culprit else ""
    return {
        "slug": slug,
        "summary": f"{finding.field or finding.check} {finding.kind} at {stages}{blamed}.",
        "torch": f">={_release(environment)}",
        "devices": [environment.hardware],
        "case": cell.case,
        "pipeline": cell.pipeline,
    }


def _write_entry(head: Mapping[str, object], found: Found, folder: Path) -> str:
    """Write one `[[defect]]` table with its matches.

    Ops and pipelines are listed together only where each op was found in each pipeline.
    """
    matches: dict[str, dict[str, object]] = {}  # by their repr, as a dict is no key
    ops: dict[tuple[str, str], set[str]] = defaultdict(set)
    for cell, finding in found:
        match = _match(cell, finding, folder)
        matches[repr(match)] = match
        ops[repr(match), cell.pipeline].update(filter(None, [finding.op]))
    pipelines: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (key, pipeline), names in ops.items():
        pipelines[key, tuple(sorted(names))].append(glob.escape(pipeline))
    tables = [
        _given({**matches[key], "pipeline": _array(names), "op": _array(its_ops)})
        for (key, its_ops), names in pipelines.items()
    ]
    return tomlkit.dumps({"defect": [{**_given(head), "match": tables}]})


def _array(names: Sequence[str]) -> Array:
    return tomlkit.item(list(names)).multiline(len(repr(names)) > _WIDTH)


def _match(cell: Cell, finding: Finding, folder: Path) -> dict[str, object]:
    """Return the fields of a match for the finding.

    They hold all that sets the fault apart, and nothing that an edit or a move of the project
    changes.
    """
    names = {name: getattr(finding, name) for name in ("stage", "inductor_pass", "pattern")}
    match: dict[str, object] = {
        "check": finding.field or finding.check,
        "kind": finding.kind,
        "culprit": finding.culprit and _culprit_pattern(finding.culprit, folder),
        **{name: glob.escape(value) for name, value in names.items() if value},
        "message": glob.escape(finding.message),
        "keys": sorted(faulty_keys(finding.expected, finding.actual)),
        "traits": list(finding.traits),
    }
    if finding.kind == "raised" or finding.size == UNMEASURED:
        match["error"] = _message_regex(str(finding.actual))
    if finding.kind != "raised" and not finding.op:  # with no node, it is this model's alone
        name = glob.escape(model_name(cell.case)) + (":*" if _LINE.search(cell.case) else "")
        match |= {"case": [name, f"*/{name}"], "model": finding.model}
    if finding.size is not None:
        match["up_to"] = float(f"{finding.size * _ROOM_TO_GROW:.2g}")
    return _given(match)


def _message_regex(message: str) -> str:
    """Return a regular expression for this message that ignores its paths and line numbers."""
    # A finding cuts a long message short, at a place that depends on the length of its paths.
    kept = message[:_LONGEST_MESSAGE]
    if kept != message:
        kept = kept.rpartition("\n")[0] or kept
    steady = [re.escape(part).replace("\\ ", " ") for part in _VARYING.split(kept)]
    return "^" + ".*".join(steady) + ("$" if kept == message else "")


def _culprit_pattern(culprit: Culprit, folder: Path) -> str:
    """Return a `file:function` pattern for the culprit that survives a move of the project."""
    file, function = Path(culprit.file), glob.escape(culprit.function)
    if not file.is_absolute() and file.suffix == ".py":  # an installed package's
        return glob.escape(culprit.name)
    if not file.is_file():  # such as a notebook's cell, whose name changes with each start
        return f"*:{function}"
    relative = glob.escape(os.path.relpath(file.resolve(), folder.resolve()))
    return f"{'' if relative.startswith('../') else './'}{relative}:{function}"


def _given(fields: Mapping[str, object]) -> dict[str, object]:
    """Return the fields that have a value, and the summary that a person has yet to write."""
    return {name: value for name, value in fields.items() if value or name == "summary"}
