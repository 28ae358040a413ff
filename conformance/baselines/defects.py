"""Known torch defects: reading `known_defects.toml`, and explaining findings by its entries."""

import fnmatch
import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from conformance.baselines.matching import Match, MatchIndex, regex
from conformance.baselines.snapshots.formats import rules_added_after
from conformance.baselines.versions import is_in_range, releases_around
from conformance.data.case import as_names
from conformance.data.errors import InputError, unknown
from conformance.data.files import read_format, read_source, read_toml
from conformance.data.pipelines import PROBE, check_pipeline_name, pipeline_names
from conformance.data.results import UNJUDGED, Cell, Environment, Finding, Harm
from conformance.data.trace import UNMEASURED
from conformance.judge.fields import check_names
from conformance.judge.verdict import Explanation, Question, verdict

DEFECTS_FILE = "known_defects.toml"
DEFECTS_FORMAT = 3

Text = Annotated[str, msgspec.Meta(min_length=1)]
Slug = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")]


class _Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Defect(_Strict, frozen=True):
    """One `[[defect]]` entry of `known_defects.toml`."""

    slug: Slug  # its name in reports: lower-case words joined by `-`
    summary: Text
    torch: Text  # the releases that have it, such as `">=2.11,<2.16"`
    case: Text  # the case that must keep showing it; only there does it excuse an expectation
    pipeline: Text  # the pipeline in which that case shows it
    match: Annotated[tuple[Match, ...], msgspec.Meta(min_length=1)]  # one of these must agree
    #: `cpu`, `cuda` or both. Write `simulated` for a defect that only the simulated GPU has shown,
    #: which then applies on a real one too.
    devices: tuple[Literal["cpu", "cuda", "simulated"], ...] = ("cpu", "cuda")
    upstream: str | None = None  # a link to the report upstream
    any_expectation: bool = False  # also excuse other cases' expectations, as in format 1
    is_shipped: bool = False  # set by `load_defects`: it is not from the user's or the suite's file
    harm: Harm | None = None  # `wrong-results`, `breaks`, `misleads` or `none-shown`
    shown_by: Text | None = None  # for `breaks`: the case that shows torch or a tool going wrong
    root: Slug | None = None  # another entry, whose fix also ends this one
    workaround: Text | None = None  # what a user can do today, in one line
    design: Text | None = None  # why torch does it on purpose

    def affects(self, torch: str, device: str) -> bool:
        """Whether this torch and device may have the defect.

        A build between two releases may have the defects of either.
        """
        # What only the simulated GPU has shown is expected of a real one too.
        devices = {"cuda" if name == "simulated" else name for name in self.devices}
        releases = releases_around(torch)
        return device in devices and any(is_in_range(release, self.torch) for release in releases)

    def must_show(self, torch: str, device: str) -> bool:
        """Whether this torch and device must have the defect, unless it has been fixed."""
        return all(self.affects(release, device) for release in releases_around(torch))

    def may_explain(self, finding: Finding, case: str, pipeline: str) -> bool:
        """Whether the finding is of a sort that this entry can explain, if a match agrees."""
        # A case's expectation is its author's word, which only that case's own entry overrules.
        # The matches of a probe's entry name their cases.
        overrules = self.any_expectation or case == self.case or pipeline == PROBE
        return finding.kind != UNJUDGED and (finding.check != "expect" or overrules)

    def pinned(self) -> "Defect":
        """Return the entry as its own suite applies it: in its case, any error is excused."""
        unsized = (match for match in self.match if match.is_about_results and match.up_to is None)
        in_case = (
            replace(match, case=glob.escape(self.case), up_to=UNMEASURED) for match in unsized
        )
        return replace(self, match=(*self.match, *in_case))


class DefectIndex:
    """Finds the entries that a finding looks like."""

    def __init__(self, defects: Iterable[Defect]) -> None:
        self._pairs = [(defect, match) for defect in defects for match in defect.match]
        self._index = MatchIndex([match for _, match in self._pairs])

    def matching(self, finding: Finding, case: str, pipeline: str) -> list[tuple[Defect, Match]]:
        """Return each match that the finding agrees with, and its entry, in the entries' order."""
        pairs = (
            self._pairs[position] for position in self._index.positions(finding, case, pipeline)
        )
        return [pair for pair in pairs if pair[0].may_explain(finding, case, pipeline)]

    def slugs_in(self, cells: Iterable[Cell]) -> set[str]:
        """Return the entries that some finding of these cells looks like."""
        found = (
            self.matching(finding, cell.case, cell.pipeline)
            for cell in cells
            for finding in (*cell.findings, *cell.ignored)
        )
        return {defect.slug for pairs in found for defect, _ in pairs}


class _File(_Strict, frozen=True):
    format: int = DEFECTS_FORMAT
    inherit: bool = True  # whether the shipped suite's defects apply as well
    defect: tuple[Defect, ...] = ()


def load_defects(own: Path | None, shipped: Path | None) -> tuple[Defect, ...]:
    """Return the user's own entries, then the shipped ones that they leave in force."""
    file = _read(own) if own and own.exists() else _File()
    entries = list(file.defect)
    own_slugs = {defect.slug for defect in entries}
    # A file replaces only what there was: it has no word on a later rule, unless it names that.
    named = (name for defect in entries for match in defect.match for name in as_names(match.check))
    later = rules_added_after(max(file.format, 2)).difference(named if file.format > 2 else ())
    for defect in _read(shipped).defect if shipped else ():
        if file.inherit and defect.slug not in own_slugs:
            entries.append(replace(defect, is_shipped=True))
        elif matches := _cut_down(defect, later):
            entries.append(replace(defect, match=matches, is_shipped=True))
    return tuple(entries)


def _cut_down(defect: Defect, rules: set[str]) -> tuple[Match, ...]:
    """Return the entry's matches, cut down to these rules."""
    checks = ((match, rules.intersection(as_names(match.check))) for match in defect.match)
    return tuple(replace(match, check=tuple(sorted(names))) for match, names in checks if names)


def _read(path: Path) -> _File:
    return _parse(path, path.resolve().parent, read_source(path))


@lru_cache(maxsize=8)
def _parse(path: Path, folder: Path, _content: bytes) -> _File:
    """Read and check a file. A run asks for it often, so this is cached until it changes."""
    version = read_format(path, DEFECTS_FORMAT)
    file = replace(read_toml(path, _File), format=version)
    if version == 1:
        file = replace(
            file, defect=tuple(replace(defect, any_expectation=True) for defect in file.defect)
        )
    slugs = Counter(defect.slug for defect in file.defect)
    for defect in file.defect:
        try:
            if slugs[defect.slug] > 1:
                raise InputError("the slug is used twice")
            _validate(defect)
        except (InputError, InvalidSpecifier, re.error) as error:
            raise InputError(f"{path}: {defect.slug}: {error}") from None
    anchored = (
        replace(defect, match=tuple(_anchor_culprits(match, folder) for match in defect.match))
        for defect in file.defect
    )
    return replace(file, defect=tuple(anchored))


def _anchor_culprits(match: Match, folder: Path) -> Match:
    """Make each culprit that begins with `./` or `../` absolute, from the entry's folder."""

    def make_absolute(culprit: str) -> str:
        if not culprit.startswith(("./", "../")):
            return culprit
        return os.path.normpath(f"{glob.escape(str(folder))}/{culprit}")

    return replace(match, culprit=tuple(map(make_absolute, as_names(match.culprit))) or None)


def _validate(defect: Defect) -> None:
    if defect.is_shipped:
        raise InputError("an entry has no key `is_shipped`")
    SpecifierSet(defect.torch)
    matched = (name for match in defect.match for name in as_names(match.pipeline))
    for name in (defect.pipeline, *matched):
        _check_pipeline(name)
    for match in defect.match:
        regex(match.error or "")
        regex(match.expected or "")
        for kind in as_names(match.kind):
            if not re.fullmatch(r"[a-z_*?-]+", kind):
                raise InputError(f"a kind is one lower-case word, such as 'missing', not {kind!r}")
        for check in as_names(match.check):
            if check not in check_names():
                raise unknown("check", check, check_names())
        if any(":" not in culprit for culprit in as_names(match.culprit)):
            raise InputError("a culprit is `file:function`, in which `*` is a wildcard")
        places = (match.op, match.error, match.traits, match.inductor_pass, match.pattern)
        if not any((*places, match.model, match.case, match.stage, match.culprit)):
            raise InputError(
                "a match needs a stage, op, error, trait, pass, pattern or case, or a culprit"
            )


@cache
def _check_pipeline(pattern: str) -> None:
    if pattern != PROBE and not fnmatch.filter(pipeline_names(), pattern):
        check_pipeline_name(pattern)


def judge_cell(
    cell: Cell, defects: Sequence[Defect], environment: Environment, question: Question
) -> Cell:
    """Find the entries that explain the cell's findings, and return the cell with its verdict."""
    current = [
        defect for defect in defects if defect.affects(environment.torch, environment.device)
    ]
    # The defect that this cell pins comes first, so that an overlapping one cannot mask it.
    current.sort(key=lambda defect: (defect.case, defect.pipeline) != (cell.case, cell.pipeline))
    index = DefectIndex(current)
    matching = [index.matching(finding, cell.case, cell.pipeline) for finding in cell.findings]
    with_signs = {
        defect.slug for pairs in matching for defect, match in pairs if not match.is_about_results
    }

    def is_evident(defect: Defect) -> bool:
        """Whether the cell also shows the defect's other signs, if it has any.

        Numbers can be wrong for any reason, so they alone do not point to a defect.
        """
        return defect.slug in with_signs or all(match.is_about_results for match in defect.match)

    explanations = [
        [
            Explanation(defect.slug, defect.is_shipped, match.allows_size(finding))
            for defect, match in pairs
            if match.allows_size(finding) or is_evident(defect)
        ]
        for finding, pairs in zip(cell.findings, matching, strict=True)
    ]
    return verdict(cell, question, explanations)


def find_vanished(
    cell: Cell, defects: Iterable[Defect], environment: Environment
) -> Iterator[Finding]:
    """Yield a finding for each defect that this cell pins and no longer shows."""
    pinned = [
        defect for defect in defects if (defect.case, defect.pipeline) == (cell.case, cell.pipeline)
    ]
    shown = DefectIndex(pinned).slugs_in([cell])
    for defect in pinned:
        if defect.slug not in shown and defect.must_show(environment.torch, environment.device):
            yield Finding(
                "known_defect",
                "vanished",
                expected=defect.slug,
                message=f"this cell pins the entry {defect.slug!r} of {DEFECTS_FILE}, but does not "
                f"show it on torch {environment.torch}\nif another cell shows it, pin that "
                "cell; if the defect is fixed, give the entry's `torch` range an upper bound",
            )
