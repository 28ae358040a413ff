"""Matching findings to the `[[defect.match]]` tables of known defects.

Each field of a match is one `_Criterion`. Many findings have the same value in a field, and many
matches want the same, so a `MatchIndex` tests each such pair once, however many share it.
"""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import msgspec

from conformance.data.annotations import faulty_keys
from conformance.data.case import as_names
from conformance.data.ops import selects
from conformance.data.pipelines import REPEATS, split_stage
from conformance.data.results import RESULT_CHECKS, Finding
from conformance.data.trace import Culprit

OneOf = str | Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] | None

# The cache of `re` holds 512 expressions, and a file may have more.
regex = cache(re.compile)


class Match(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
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

    def allows_size(self, finding: Finding) -> bool:
        """Whether the finding has no numeric error, or one within `up_to`."""
        return finding.size is None or (self.up_to is not None and finding.size <= self.up_to)

    @property
    def is_about_results(self) -> bool:
        return not RESULT_CHECKS.isdisjoint(as_names(self.check))


@dataclass(frozen=True)
class _Found:
    """A finding, with the cell that it is in."""

    finding: Finding
    case: str
    pipeline: str


@dataclass(frozen=True)
class _Criterion:
    """One field of a match: what the match wants, what a finding has, and whether they agree."""

    wanted: Callable[[Match], Hashable]
    actual: Callable[[_Found], Hashable]
    agree: Callable[[Any, Any], object]


def _allows(wanted: OneOf, actual: str | None) -> bool:
    """Whether the value matches one of the wildcard patterns, or no pattern is given."""
    return wanted is None or any(_fits(actual or "", pattern) for pattern in as_names(wanted))


def _allows_op(wanted: OneOf, op: str | None) -> bool:
    return wanted is None or any(selects(name, op or "") for name in as_names(wanted))


def _allows_pattern(wanted: OneOf, pattern: str | None) -> bool:
    """A handler such as `decompose_auto_functionalized._` also goes by its own name, `_`."""
    return _allows(wanted, pattern) or _allows(wanted, (pattern or "").rpartition(".")[2])


def _fits(name: str, pattern: str) -> bool:
    # Compiling a pattern takes a hundred times as long as these comparisons.
    start = _before_wildcard(pattern)
    if start == pattern:
        return name == pattern
    return name.startswith(start) and fnmatch.fnmatchcase(name, pattern)


@cache
def _before_wildcard(pattern: str) -> str:
    return re.split(r"[*?\[]", pattern, maxsplit=1)[0]


def _list_places(found: _Found) -> tuple[tuple[str | None, str | None], ...]:
    """Return the finding's pipeline and stage, and those whose code its stage runs again."""
    traits = found.finding.traits
    repeated = (trait.removeprefix(REPEATS) for trait in traits if trait.startswith(REPEATS))
    return (found.pipeline, found.finding.stage), *map(split_stage, repeated)


def _is_in_place(wanted: tuple[OneOf, OneOf], places: Sequence[tuple[str, str]]) -> bool:
    return any(all(map(_allows, wanted, place)) for place in places)


@cache
def _list_names(culprit: Culprit | None) -> list[str | None]:
    """Return the names by which an entry may refer to a culprit.

    A user's file also goes by its real path, as an entry's `./file` does once it is loaded.
    """
    if culprit is None:
        return [None]
    names: list[str | None] = [culprit.name, *filter(None, [culprit.through])]
    if Path(culprit.file).is_absolute():
        names.append(f"{Path(culprit.file).resolve()}:{culprit.function}")
    return names


def _by_name(field: str) -> _Criterion:
    return _Criterion(attrgetter(field), attrgetter(f"finding.{field}"), _allows)


def _by_regex(field: str, searched: str) -> _Criterion:
    return _Criterion(
        attrgetter(field),
        lambda found: str(getattr(found.finding, searched)),
        lambda wanted, text: regex(wanted or "").search(text),
    )


# Those with the fewest different values come first: the rest are tested only if a match is left.
_CRITERIA = (
    _Criterion(
        attrgetter("check"),
        attrgetter("finding.check", "finding.field"),
        lambda wanted, checks: not set(checks).isdisjoint(as_names(wanted)),
    ),
    _Criterion(attrgetter("case"), attrgetter("case"), _allows),
    *map(_by_name, ("kind", "inductor_pass", "model")),
    _Criterion(attrgetter("pattern"), attrgetter("finding.pattern"), _allows_pattern),
    _Criterion(attrgetter("pipeline", "stage"), _list_places, _is_in_place),
    _Criterion(
        attrgetter("culprit"),
        attrgetter("finding.culprit"),
        lambda wanted, culprit: any(_allows(wanted, name) for name in _list_names(culprit)),
    ),
    _Criterion(
        attrgetter("traits"),
        attrgetter("finding.traits"),
        lambda wanted, traits: all(set(as_names(one_of)) & set(traits) for one_of in wanted),
    ),
    _Criterion(attrgetter("op"), attrgetter("finding.op"), _allows_op),
    _Criterion(
        attrgetter("keys"),
        lambda found: frozenset(faulty_keys(found.finding.expected, found.finding.actual)),
        lambda wanted, keys: wanted is None or keys <= set(as_names(wanted)),
    ),
    _by_name("message"),
    _by_regex("error", "actual"),
    _by_regex("expected", "expected"),
)


class _Column:
    """One criterion over all matches. A set of matches is an int, with one bit for each."""

    def __init__(self, criterion: _Criterion, matches: Sequence[Match]) -> None:
        self._criterion, self._matches = criterion, matches
        self._agreeing: dict[tuple[int, Hashable], int] = {}

    @cached_property
    def _by_wanted(self) -> dict[Hashable, int]:
        groups: dict[Hashable, int] = defaultdict(int)
        for index, match in enumerate(self._matches):
            groups[self._criterion.wanted(match)] |= 1 << index
        return groups

    def narrow(self, left: int, found: _Found) -> int:
        """Return those of the matches `left` that agree with the finding in this field."""
        actual, agree = self._criterion.actual(found), self._criterion.agree
        if (left, actual) not in self._agreeing:
            groups = self._by_wanted.items()
            agreeing = (bits for wanted, bits in groups if bits & left and agree(wanted, actual))
            self._agreeing[left, actual] = left & sum(agreeing)
        return self._agreeing[left, actual]


class MatchIndex:
    """Finds which of many matches a finding agrees with, however large its numeric error is."""

    def __init__(self, matches: Sequence[Match]) -> None:
        self._all = (1 << len(matches)) - 1
        self._columns = [_Column(criterion, matches) for criterion in _CRITERIA]

    def positions(self, finding: Finding, case: str, pipeline: str) -> Iterator[int]:
        """Yield the position of each match that the finding agrees with, in order."""
        left, found = self._all, _Found(finding, case, pipeline)
        for column in self._columns:
            left = left and column.narrow(left, found)
        while left:
            lowest = left & -left
            yield lowest.bit_length() - 1
            left ^= lowest
