"""Known torch defects: reading `known_defects.toml`, and matching its entries to findings."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from conformance.basics.errors import InputError, unknown
from conformance.basics.files import read_toml
from conformance.data.ops import selects
from conformance.data.results import RESULT_CHECKS, UNJUDGED, Cell, Environment, Finding
from conformance.data.trace import UNMEASURED, Culprit
from conformance.fields import check_names
from conformance.spec.expectations import as_names
from conformance.spec.pipelines import (
    PROBE,
    REPEATS,
    check_pipeline_name,
    pipeline_names,
    split_stage,
)

DEFECTS_FILE = "known_defects.toml"
DEFECTS_FORMAT = 2

OneOf = str | Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] | None
Text = Annotated[str, msgspec.Meta(min_length=1)]


class _Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Match(_Strict, frozen=True):
    """One `[[defect.match]]` table. A finding matches if it agrees with every given field."""

    check: OneOf
    pipeline: OneOf = None
    stage: OneOf = None
    op: OneOf = None
    kind: OneOf = None
    error: str | None = None  # a regular expression, searched in the actual value
    traits: tuple[str | tuple[str, ...], ...] = ()  # all of them, and one of each inner list
    inductor_pass: OneOf = None
    pattern: OneOf = None
    case: OneOf = None  # for what has no node to tell it by, such as a probe's result
    culprit: OneOf = None  # `file:function`
    expected: str | None = None  # a regular expression, as `error` is for the actual value
    message: OneOf = None  # which result or expectation it is about
    keys: OneOf = None  # the only keys of an annotation that may be at fault
    model: OneOf = None  # the digests of the only models whose results it is about
    up_to: Annotated[float, msgspec.Meta(gt=0)] | None = None  # the largest error that it excuses

    def covers(self, finding: Finding, case: str, pipeline: str) -> bool:
        """Whether the finding agrees with every given field, however large its error is."""
        exact = (
            (self.case, case),
            (self.kind, finding.kind),
            (self.inductor_pass, finding.inductor_pass),
            (self.pattern, finding.pattern),
            (self.message, finding.message),
            (self.model, finding.model),
        )
        return (
            not {finding.check, finding.field}.isdisjoint(as_names(self.check))
            and all(_allows(wanted, actual) for wanted, actual in exact)
            and any(
                _allows(self.pipeline, each) and _allows(self.stage, stage)
                for each, stage in _places(finding, pipeline)
            )
            and any(_allows(self.culprit, each) for each in _names(finding.culprit))
            and (self.keys is None or faulty_keys(finding) <= set(as_names(self.keys)))
            and (self.op is None or any(selects(op, finding.op or "") for op in as_names(self.op)))
            and re.search(self.error or "", str(finding.actual)) is not None
            and re.search(self.expected or "", str(finding.expected)) is not None
            and all(set(as_names(each)) & set(finding.traits) for each in self.traits)
        )

    def allows_size(self, finding: Finding) -> bool:
        """Whether the finding has no numeric error, or one within `up_to`."""
        return finding.size is None or (self.up_to is not None and finding.size <= self.up_to)

    @property
    def is_about_results(self) -> bool:
        return not RESULT_CHECKS.isdisjoint(as_names(self.check))


def _places(finding: Finding, pipeline: str) -> list[tuple[str | None, str | None]]:
    """Return the finding's pipeline and stage, and those whose code its stage runs again."""
    repeated = (each.removeprefix(REPEATS) for each in finding.traits if each.startswith(REPEATS))
    return [(pipeline, finding.stage), *map(split_stage, repeated)]


def faulty_keys(finding: Finding) -> set[str]:
    """Return the keys in which a finding's two annotations differ; none for other findings."""
    expected, actual = finding.expected, finding.actual
    if not (isinstance(expected, dict) and isinstance(actual, dict)):
        return set()
    differing = {key for key in expected.keys() & actual.keys() if expected[key] != actual[key]}
    return differing | (expected.keys() ^ actual.keys())


def _names(culprit: Culprit | None) -> list[str | None]:
    """Return the names by which an entry may refer to a culprit.

    A user's file also goes by its real path, which is how `_anchored` spells it.
    """
    if culprit is None:
        return [None]
    names: list[str | None] = [culprit.name, *filter(None, [culprit.through])]
    if Path(culprit.file).is_absolute():
        names.append(f"{Path(culprit.file).resolve()}:{culprit.function}")
    return names


def _allows(wanted: OneOf, actual: str | None) -> bool:
    """Whether the value matches one of the wildcard patterns, or no pattern is given."""
    return wanted is None or any(
        fnmatch.fnmatchcase(actual or "", each) for each in as_names(wanted)
    )


class Defect(_Strict, frozen=True):
    """One `[[defect]]` entry of `known_defects.toml`."""

    slug: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")]
    summary: Text
    torch: Text  # a version specifier, such as ">=2.11,<2.16"
    case: Text  # with `pipeline`, the cell that pins it
    pipeline: Text
    match: Annotated[tuple[Match, ...], msgspec.Meta(min_length=1)]
    devices: tuple[Literal["cpu", "cuda", "simulated"], ...] = ("cpu", "cuda")
    upstream: str | None = None
    any_expectation: bool = False  # it explains those of other cases too, as all did in format 1

    def affects(self, torch: str, device: str) -> bool:
        """Whether the entry applies to this release of torch and this device."""
        # A nightly or a source build counts as the release that it leads up to.
        release = Version(torch).base_version
        # What only the simulated GPU has shown is expected of a real one too.
        devices = {"cuda" if each == "simulated" else each for each in self.devices}
        return device in devices and SpecifierSet(self.torch).contains(release)

    def covers(self, finding: Finding, case: str, pipeline: str) -> bool:
        """Whether the finding looks like this defect."""
        return any(self._matches(finding, case, pipeline))

    def excuses(self, finding: Finding, case: str, pipeline: str) -> bool:
        """Whether the finding looks like this defect, and any numeric error is small enough."""
        return any(each.allows_size(finding) for each in self._matches(finding, case, pipeline))

    def _matches(self, finding: Finding, case: str, pipeline: str) -> Iterator[Match]:
        # A case's expectation is its author's word, which only that case's own entry overrules.
        # The matches of a probe's entry name their cases.
        overrules = self.any_expectation or case == self.case or pipeline == PROBE
        if finding.kind != UNJUDGED and (finding.check != "expect" or overrules):
            yield from (each for each in self.match if each.covers(finding, case, pipeline))

    def pinned(self) -> "Defect":
        """Return the entry as its own suite applies it: in its case, any error is excused."""
        unsized = (each for each in self.match if each.is_about_results and each.up_to is None)
        in_case = (replace(e, case=glob.escape(self.case), up_to=UNMEASURED) for e in unsized)
        return replace(self, match=(*self.match, *in_case))


class _Versioned(msgspec.Struct):
    format: int = 1


class _File(_Strict, frozen=True):
    format: int = DEFECTS_FORMAT
    inherit: bool = True  # whether the shipped suite's defects apply as well
    defect: tuple[Defect, ...] = ()


def load_defects(own: Path, shipped: Path | None) -> tuple[Defect, ...]:
    """Return a suite's own entries, then the shipped ones that they do not replace."""
    file = _read(own) if own.exists() else _File()
    inherited = _read(shipped).defect if shipped and file.inherit else ()
    slugs = {defect.slug for defect in file.defect}
    return (*file.defect, *(defect for defect in inherited if defect.slug not in slugs))


def _read(path: Path) -> _File:
    # First the format alone: a newer file has fields that would be refused as misspelt.
    if (version := read_toml(path, _Versioned).format) not in (1, DEFECTS_FORMAT):
        raise InputError(f"{path}: format {version} needs a newer fx-conformance")
    file = read_toml(path, _File)
    if version == 1:
        file = replace(file, defect=tuple(replace(d, any_expectation=True) for d in file.defect))
    slugs = [defect.slug for defect in file.defect]
    for defect in file.defect:
        try:
            if slugs.count(defect.slug) > 1:
                raise InputError("the slug is used twice")
            _validate(defect)
        except (InputError, InvalidSpecifier, re.error) as error:
            raise InputError(f"{path}: {defect.slug}: {error}") from None
    folder = path.resolve().parent
    anchored = (replace(d, match=tuple(_anchored(m, folder) for m in d.match)) for d in file.defect)
    return replace(file, defect=tuple(anchored))


def _anchored(match: Match, folder: Path) -> Match:
    """Make each culprit that begins with `./` or `../` absolute, from the entry's folder."""

    def whole(culprit: str) -> str:
        if not culprit.startswith(("./", "../")):
            return culprit
        return os.path.normpath(f"{glob.escape(str(folder))}/{culprit}")

    return replace(match, culprit=tuple(map(whole, as_names(match.culprit))) or None)


def _validate(defect: Defect) -> None:
    SpecifierSet(defect.torch)
    matched = (name for match in defect.match for name in as_names(match.pipeline))
    for name in (defect.pipeline, *matched):
        if name != PROBE and not fnmatch.filter(pipeline_names(), name):
            check_pipeline_name(name)
    for match in defect.match:
        re.compile(match.error or "")
        re.compile(match.expected or "")
        for kind in as_names(match.kind):
            if not re.fullmatch(r"[a-z_*?-]+", kind):
                raise InputError(f"a kind is one lower-case word, such as 'missing', not {kind!r}")
        for check in as_names(match.check):
            if check not in check_names():
                raise unknown("check", check, check_names())
        if any(":" not in each for each in as_names(match.culprit)):
            raise InputError("a culprit is `file:function`, in which `*` is a wildcard")
        places = (match.op, match.error, match.traits, match.inductor_pass, match.pattern)
        if not any((*places, match.model, match.case, match.stage, match.culprit)):
            raise InputError(
                "a match needs a stage, op, error, trait, pass, pattern or case, or a culprit"
            )


def explain(
    findings: Sequence[Finding],
    defects: Sequence[Defect],
    case: str,
    pipeline: str,
    environment: Environment,
) -> tuple[Finding, ...]:
    """Give each finding the slug of the first defect that excuses it, or that it looks like."""
    current = [each for each in defects if each.affects(environment.torch, environment.device)]
    # The defect that this cell pins comes first, so that an overlapping one cannot mask it.
    current.sort(key=lambda each: (each.case, each.pipeline) != (case, pipeline))

    def is_evident(defect: Defect) -> bool:
        """Whether the cell also shows the defect's other signs, if it has any.

        Numbers can be wrong for any reason, so they alone do not point to a defect.
        """
        signs = [each for each in defect.match if not each.is_about_results]
        return not signs or any(s.covers(f, case, pipeline) for s in signs for f in findings)

    def explained(finding: Finding) -> Finding:
        covering = [each for each in current if each.covers(finding, case, pipeline)]
        excusing = (each.slug for each in covering if each.excuses(finding, case, pipeline))
        known = next(excusing, None)
        cause = None if known else next((e.slug for e in covering if is_evident(e)), None)
        return replace(finding, known=known, cause=cause)

    return tuple(map(explained, findings))


def summaries_of(defects: Iterable[Defect], cells: Iterable[Cell]) -> dict[str, str]:
    """Return the summary of each defect that a finding of these cells names, by slug."""
    named = {each.known or each.cause for cell in cells for each in cell.findings}
    return {each.slug: each.summary for each in defects if each.slug in named}


def vanished(
    findings: Sequence[Finding],
    defects: Iterable[Defect],
    case: str,
    pipeline: str,
    environment: Environment,
) -> Iterator[Finding]:
    """Yield a finding for each defect that this cell pins and no longer shows."""
    shown = {finding.known for finding in findings}
    for defect in defects:
        pinned = (defect.case, defect.pipeline) == (case, pipeline)
        if (
            pinned
            and defect.slug not in shown
            and defect.affects(environment.torch, environment.device)
        ):
            yield Finding(
                "known_defect",
                "vanished",
                expected=defect.slug,
                message=f"torch {environment.torch} does not show it: edit `torch` in the entry "
                f"{defect.slug!r} of {DEFECTS_FILE}",
            )
