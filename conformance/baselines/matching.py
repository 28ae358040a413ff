"""Matching findings to the `[[defect.match]]` tables of known defects."""

import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from itertools import product
from pathlib import Path
from typing import Annotated, NamedTuple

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


class _Signs(NamedTuple):
    """All that a match can see of a finding and its cell. Many findings have the same."""

    case: str
    places: tuple[tuple[str | None, str | None], ...]  # each a pipeline and a stage
    kind: str
    op: str
    traits: tuple[str, ...]
    inductor_pass: str | None
    pattern: str
    culprit: Culprit | None
    model: str | None
    message: str
    keys: frozenset[str]
    expected: str
    actual: str


def _read_signs(finding: Finding, case: str, pipeline: str) -> _Signs:
    # A stage that runs the code of another one again counts as that one too.
    repeated = (name.removeprefix(REPEATS) for name in finding.traits if name.startswith(REPEATS))
    return _Signs(
        case,
        (*((pipeline, name) for name in _names_of(finding.stage)), *map(split_stage, repeated)),
        finding.kind,
        finding.op or "",
        finding.traits,
        finding.inductor_pass,
        finding.pattern or "",
        finding.culprit,
        finding.model,
        finding.message,
        frozenset(faulty_keys(finding.expected, finding.actual)),
        str(finding.expected),
        str(finding.actual),
    )


def _names_of(stage: str | None) -> set[str | None]:
    """Return the names under which an entry may mean a stage, such as `used` for `used #2`."""
    name = stage and stage.partition(" #")[0]
    # Stored entries have the name `afterwards` for an exported program that was edited.
    return {stage, name, "afterwards"} if name == "used" else {stage, name}


class Match(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One `[[defect.match]]` table. A finding matches if it agrees with every given key.

    It needs `check`, and one key that says where the fault is, such as `culprit`, `stage` or `op`.
    All keys but `error`, `expected`, `up_to` and `traits` take one value or a list of alternatives.
    """

    check: OneOf  # the finding's check; an expectation about that field matches too
    pipeline: OneOf = None  # a name, in which `*` is a wildcard
    stage: OneOf = None  # a name, in which `*` is a wildcard
    op: OneOf = None  # such as `copy_`, `aten.copy_` or `aten.copy_.default`
    kind: OneOf = None  # such as `missing`, `wrong`, `leaked` or `raised`
    error: str | None = None  # a regular expression for the actual value, or for `Type: message`
    #: Circumstances that must all hold; an inner list gives alternatives. Copy them from the
    #: finding in a JSON report. They tell the phase (`forward`, `backward`, `accumulation`), where
    #: the op ran (`in:cond`, `in-place`, `custom-function`), which part of the field is wrong
    #: (`layout`, `seq_nr`, `outer-frames`) or what the model uses (`dtensor`, `autocast`,
    #: `shared-module`). `as:PIPELINE:STAGE` means that a flow or backend ran that stage's code.
    traits: tuple[str | tuple[str, ...], ...] = ()
    inductor_pass: OneOf = None  # the pass that made the node, with `*` as a wildcard
    #: The pattern that made the node. A handler called `_` is named `outer_function._`, and `_`
    #: matches all of those.
    pattern: OneOf = None
    case: OneOf = None  # an id, with `*` as a wildcard; for findings that have no node
    #: `file:function`, with `*` as a wildcard. It has no line, as lines change between releases. A
    #: file that begins with `./` or `../` is relative to the entry's own file.
    culprit: OneOf = None
    expected: str | None = None  # a regular expression for the expected value
    message: OneOf = None  # which result or expectation it is about, with `*` as a wildcard
    keys: OneOf = None  # the only keys of an annotation that may be at fault
    model: OneOf = None  # the digest of the model whose result is wrong, as `--accept` writes it
    #: The largest error in the numbers that it excuses. `1e30` also covers an error that has no
    #: size, such as a NaN or a missing gradient.
    up_to: Annotated[float, msgspec.Meta(gt=0)] | None = None

    def allows_size(self, finding: Finding) -> bool:
        """Whether the finding has no numeric error, or one within `up_to`."""
        return finding.size is None or (self.up_to is not None and finding.size <= self.up_to)

    @property
    def is_about_results(self) -> bool:
        return not RESULT_CHECKS.isdisjoint(as_names(self.check))


class MatchIndex:
    """Finds which of many matches a finding agrees with, however large its numeric error is."""

    def __init__(self, matches: Sequence[Match]) -> None:
        self._matches = matches
        self._by_check: dict[str | None, set[int]] = defaultdict(set)
        for position, match in enumerate(matches):
            for check in as_names(match.check):
                self._by_check[check].add(position)
        self._search_once = cache(self._search)

    def positions(self, finding: Finding, case: str, pipeline: str) -> list[int]:
        """Return the position of each match that the finding agrees with, in order."""
        return self._search_once(finding.check, finding.field, _read_signs(finding, case, pipeline))

    def _search(self, check: str, field: str | None, signs: _Signs) -> list[int]:
        candidates = sorted(self._by_check[check] | self._by_check[field])
        return [position for position in candidates if _agrees(self._matches[position], signs)]


def _agrees(match: Match, signs: _Signs) -> bool:
    return bool(
        _allows(match.kind, signs.kind)
        and _allows(match.case, signs.case)
        and _allows(match.inductor_pass, signs.inductor_pass)
        and _allows(match.model, signs.model)
        # A handler such as `decompose_auto_functionalized._` also goes by its own name, `_`.
        and _allows(match.pattern, signs.pattern, signs.pattern.rpartition(".")[2])
        and _allows(match.culprit, *_list_names(signs.culprit))
        and any(
            _allows(match.pipeline, pipeline) and _allows(match.stage, stage)
            for pipeline, stage in signs.places
        )
        and all(set(as_names(one_of)) & set(signs.traits) for one_of in match.traits)
        and (match.op is None or any(selects(name, signs.op) for name in as_names(match.op)))
        and (match.keys is None or signs.keys <= set(as_names(match.keys)))
        and _allows(match.message, signs.message)
        and regex(match.error or "").search(signs.actual)
        and regex(match.expected or "").search(signs.expected)
    )


@cache
def _allows(wanted: OneOf, *names: str | None) -> bool:
    """Whether one of the names fits one of the wildcard patterns, or no pattern is given."""
    pairs = product(names, as_names(wanted))
    return wanted is None or any(_fits(name or "", pattern) for name, pattern in pairs)


def _fits(name: str, pattern: str) -> bool:
    # Compiling a pattern takes a hundred times as long as comparing its start.
    start = re.split(r"[*?\[]", pattern, maxsplit=1)[0]
    return name.startswith(start) and (name == start == pattern or fnmatchcase(name, pattern))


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
