"""A cause in words: what the user has lost, a title that no other has, an example, the way out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

from msgspec.structs import replace

from conformance.data.pipelines import PASS_PREFIX, in_order
from conformance.data.results import Cell, Finding, Rating
from conformance.judge.behaviour import OTHER_DTYPE
from conformance.report.causes import Cause, group_by_cause
from conformance.report.losses import describe_losses, is_node_fault
from conformance.report.wording import (
    describe_finding,
    format_count,
    format_source,
    indent,
    join_names,
    label,
    list_details,
    list_origin,
    list_rating,
    list_ways_out,
    mention_pass,
    name_check,
    name_event,
    shorten_path,
    shorten_paths,
    spell_out,
    split_lines,
)

_CAUSES_PER_CELL = 8
_OTHER_PLACES = 2  # per cause, besides the example
_LONGEST_DETAIL = 90  # characters that are added to a title to tell it from another


def describe_cause(
    cause: Cause, title: str, defects: Mapping[str, str], ratings: Mapping[str, Rating]
) -> tuple[list[str], list[str]]:
    """Return a cause's heading, in plain sentences if nodes are at fault, and the lines under it.

    `defects` and `ratings` are those of a report.
    """
    slug, sentences = cause.slug or "", describe_losses(cause.by_cell)
    lines = [*_explain(cause.findings, defects.get(slug, ""), ratings.get(slug))]
    return (sentences, [*label("finding", title), *lines]) if sentences else ([title], lines)


def _explain(findings: Sequence[Finding], summary: str, rating: Rating | None) -> Iterator[str]:
    """Yield the culprit and the known defect, an example, some other places, and the way out."""
    first = findings[0]
    for name, text in (*list_origin(first, summary), *list_rating(rating)):
        yield from label(name, text)
    if not _are_alike(findings):
        yield from label("example", describe_finding(replace(first, inductor_pass=None)))
    yield from list_details(replace(first, culprit=None, cause=None))
    places = dict.fromkeys(map(_locate, findings))
    others = [place for place in places if place and place != _locate(first)]
    for place in others[:_OTHER_PLACES]:
        yield from label("also", place)
    if len(others) > _OTHER_PLACES:
        yield f"and {format_count(len(others) - _OTHER_PLACES, 'more place')}"
    for name, text in _suggest_ways_out(findings, rating):
        yield from label(name, text)


def _suggest_ways_out(
    findings: Sequence[Finding], rating: Rating | None
) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each thing that the user can do, besides accepting it."""
    first = findings[0]
    is_users = (first.stage or "").startswith(PASS_PREFIX) or (
        first.culprit and first.culprit.is_users
    )
    if is_users and any(is_node_fault(found) and found.kind == "missing" for found in findings):
        yield (
            "fix",
            (
                "wrap your pass in `conformance.keep_metadata`, or copy each node's metadata to "
                "the nodes that replace it, as in `new.meta = dict(old.meta)`"
            ),
        )
    if any(OTHER_DTYPE in finding.traits for finding in findings):
        yield "fix", "the graph now computes in another dtype. If you mean that, set a `tolerance`"
    yield from list_ways_out(rating)


def _locate(finding: Finding) -> str:
    if finding.source:
        return f"{finding.op} from {format_source(finding)}"
    return finding.op or finding.message


def count_findings(cause: Cause) -> str:
    """Count a cause's findings and name its pipelines: `3 findings in dynamo, inductor`."""
    pipelines = join_names(in_order(cell.pipeline for cell in cause.cells), None)
    return f"{format_count(len(cause.findings), 'finding')} in {pipelines}"


# One cell, for pytest and JUnit.


def describe_failure(
    cell: Cell,
    defects: Mapping[str, str] | None = None,
    ratings: Mapping[str, Rating] | None = None,
) -> str:
    """Describe a cell that failed or broke: its reason, its failing findings and its output."""
    new_first = sorted(cell.unexplained, key=lambda finding: finding.strict)
    findings = describe_findings(cell, new_first, defects or {}, ratings or {}, _CAUSES_PER_CELL)
    return spell_out("\n".join([*split_reason(cell), *findings, *describe_ending(cell)]))


def describe_findings(
    cell: Cell,
    findings: Sequence[Finding],
    defects: Mapping[str, str],
    ratings: Mapping[str, Rating],
    limit: int | None = None,
) -> Iterator[str]:
    """Describe some findings of one cell by cause, for at most `limit` causes."""
    groups = group_by_cause(findings)
    for group, title in zip(groups[:limit], title_groups(groups), strict=False):
        count = f" ({len(group)} findings)" if len(group) > 1 else ""
        cause = Cause(group, [(cell, group)])
        heading, lines = describe_cause(cause, title + count, defects, ratings)
        yield from (*heading, *indent(lines))
    if hidden := sum(map(len, groups[limit:] if limit else [])):
        yield f"and {hidden} more findings, which --json and --html hold"


def split_reason(cell: Cell) -> list[str]:
    return split_lines(shorten_paths(cell.reason or ""))


def describe_ending(cell: Cell) -> Iterator[str]:
    """Yield the end of what a bad cell printed, and the command that runs it again."""
    if cell.output.strip():
        yield "its last output:"
        yield from indent(split_lines(cell.output.strip())[-15:])
    if cell.rerun:
        yield f"rerun: {cell.rerun}"


# Titles.


def write_headline(findings: Sequence[Finding]) -> str:
    """Describe a cause in a line, as in `annotations missing; source_fn wrong at post_grad`."""
    if _are_alike(findings):
        return describe_finding(
            replace(findings[0], op=join_names((found.op for found in findings), 2))
        )
    kinds = defaultdict(set)
    for finding in findings:
        kinds[name_check(finding)].add(finding.kind)
    checks = defaultdict(list)
    for check, its_kinds in sorted(kinds.items()):
        checks[" or ".join(sorted(its_kinds))].append(check)
    broken = "; ".join(name_event(", ".join(names), kind) for kind, names in checks.items())
    stages = join_names(finding.stage for finding in findings)
    words = [broken, f"at {stages}" if stages else "", mention_pass(findings[0])]
    return " ".join(filter(None, words))


def _are_alike(findings: Sequence[Finding]) -> bool:
    return len({(found.check, found.field, found.kind, found.stage) for found in findings}) == 1


def title_causes(causes: Sequence[Cause]) -> list[str]:
    """Give each of a report's causes a title that no other has."""
    cases = [f"in {join_names((cell.case for cell in cause.cells), 1)}" for cause in causes]
    return title_groups([cause.findings for cause in causes], cases)


def title_groups(groups: Sequence[Sequence[Finding]], cases: Sequence[str] = ()) -> list[str]:
    """Give each group a title that no other has: its headline, its defect, and what sets it apart.

    `cases` names the cases of each group, where there are several.
    """
    firsts = [group[0] for group in groups]
    return tell_apart(
        [
            write_headline(group) + (f" [{group[0].defect}]" if group[0].defect else "")
            for group in groups
        ],
        [str(first.actual) if first.kind == "raised" else "" for first in firsts],
        [f"by {first.culprit.function}" if first.culprit else "" for first in firsts],
        cases,
        [first.message for first in firsts],
        [first.inductor_pass or "" for first in firsts],
        [shorten_path(first.culprit.file) if first.culprit else "" for first in firsts],
    )


def tell_apart(titles: Sequence[str], *facts: Sequence[str]) -> list[str]:
    """Add to each title that another shares the first facts in which they differ.

    Each of `facts` has one text for every title, or is empty. The last resort is a number.
    """
    result = list(titles)
    for texts in filter(None, facts):
        for same in _find_repeated(result):
            for index, part in zip(same, _find_difference([texts[i] for i in same]), strict=True):
                result[index] += f", {part}" if part else ""
    for same in _find_repeated(result):
        for number, index in enumerate(same, start=1):
            result[index] += f" ({number} of {len(same)})"
    return result


def _find_repeated(titles: Sequence[str]) -> list[list[int]]:
    """Return the positions of each title that occurs more than once."""
    positions = defaultdict(list)
    for index, title in enumerate(titles):
        positions[title].append(index)
    return [same for same in positions.values() if len(same) > 1]


def _find_difference(texts: Sequence[str]) -> list[str]:
    """Return of each text the first line in which they differ, cut down to the part that does."""
    split = (map(str.strip, shorten_paths(text).split("\n")) for text in texts)
    for lines in zip_longest(*split, fillvalue=""):
        if len(set(lines)) > 1:
            columns = enumerate(zip_longest(*lines))
            column = next(index for index, letters in columns if len(set(letters)) > 1)
            start = column - _LONGEST_DETAIL // 3 if column > _LONGEST_DETAIL * 2 // 3 else 0
            return [_cut(line, start) for line in lines]
    return [""] * len(texts)


def _cut(line: str, start: int) -> str:
    end = start + _LONGEST_DETAIL
    return ("…" if start else "") + line[start:end] + ("…" if line[end:] else "")
