"""Findings in the user's terms: which key or field is lost, wrong or leaked, on how many nodes.

Several pipelines compile the same line, and each then finds the same fault. So a source line counts
with the most nodes that any one pipeline has at fault there, and not with their sum.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from conformance.data.annotations import MODULE_LABEL, faulty_keys, users_faulty_keys
from conformance.data.results import Cell, Finding
from conformance.judge.boundary import BOUNDARY
from conformance.judge.census import OWN_KEYS
from conformance.report.wording import format_count, join_words, shorten_path

FindingsByCell = Sequence[tuple[Cell, Sequence[Finding]]]

_VERBS = {"missing": "{be} lost on", "leaked": "{have} leaked onto", "wrong": "{be} wrong on"}
_VERBS |= {"crossed": "{have} different values merged into"}
_LINES_NAMED = 4


class _Loss(NamedTuple):
    is_field: bool  # and not a key that the user wrote; those sort first
    name: str
    kind: str  # a key of `_VERBS`


class _Line(NamedTuple):
    file: str
    number: int
    is_backward: bool
    case: str


def is_node_fault(finding: Finding) -> bool:
    """Whether a rule found a node at fault. An expectation may itself be wrong, so is left out."""
    return finding.node is not None and finding.check != "expect" and finding.kind in _VERBS


def describe_losses(found: FindingsByCell) -> list[str]:
    """Write sentences such as `pp_stage is lost on 16 backward nodes, from model.py:41 and 57`."""
    names = defaultdict(list)
    for loss, nodes in _count_nodes(found, by_kind=True).items():
        names[loss.kind, _format_nodes(nodes) + _format_lines(nodes)].append(loss.name)
    sentences = []
    for (kind, where), subjects in names.items():
        be, have = ("are", "have") if subjects[1:] or subjects == ["annotations"] else ("is", "has")
        sentences.append(f"{join_words(subjects)} {_VERBS[kind].format(be=be, have=have)} {where}")
    return sentences


def count_losses(found: FindingsByCell) -> list[str]:
    """Count the faulty nodes of each key and field, as in `stack_trace on 3 nodes`.

    The user's keys come first, then the largest. Findings that are on no node come last.
    """
    counts = {loss: nodes.total() for loss, nodes in _count_nodes(found, by_kind=False).items()}
    order = sorted(counts, key=lambda loss: (loss.is_field, -counts[loss]))
    others = (f for _, findings in found for f in findings if not is_node_fault(f))
    return [
        *(f"{loss.name} on {format_count(counts[loss], 'node')}" for loss in order),
        *dict.fromkeys(map(_name_other, others)),
    ]


def _name_other(finding: Finding) -> str:
    name = "an expectation" if finding.check == "expect" else finding.check
    return f"{name} at {finding.stage}" if finding.stage else name


def _count_nodes(found: FindingsByCell, *, by_kind: bool) -> dict[_Loss, Counter[_Line]]:
    most: dict[_Loss, Counter[_Line]] = defaultdict(Counter)
    for cell, findings in found:
        in_cell: dict[_Loss, Counter[_Line]] = defaultdict(Counter)
        for finding in filter(is_node_fault, findings):
            is_backward = not {"backward", "accumulation"}.isdisjoint(finding.traits)
            line = _Line(finding.file or "", finding.line or 0, is_backward, cell.case)
            for loss in _split_by_key(finding):
                in_cell[loss if by_kind else loss._replace(kind="")][line] += 1
        for loss, nodes in in_cell.items():
            for line, count in nodes.items():
                most[loss][line] = max(most[loss][line], count)
    return dict(sorted(most.items()))


def _split_by_key(finding: Finding) -> Iterator[_Loss]:
    """Yield a loss for each of the user's keys that is at fault, or else one for the field."""
    expected, actual = finding.expected, finding.actual
    if finding.check in (OWN_KEYS, BOUNDARY):
        yield _Loss(False, finding.message, finding.kind)
    elif finding.check == "annotations" and (keys := users_faulty_keys(expected, actual)):
        for key in keys:
            kind = "missing" if key not in actual else "wrong" if key in expected else "leaked"
            yield _Loss(False, key, kind)
    elif finding.check == "annotations" and faulty_keys(expected, actual):
        yield _Loss(True, f"the audit's own annotation {MODULE_LABEL}", finding.kind)
    else:
        yield _Loss(True, finding.check, finding.kind)


def _format_nodes(nodes: Counter[_Line]) -> str:
    backward = sum(count for line, count in nodes.items() if line.is_backward)
    forward = nodes.total() - backward
    if not backward:
        return format_count(forward, "node")
    return (f"{forward} forward and " if forward else "") + format_count(backward, "backward node")


def _format_lines(lines: Iterable[_Line]) -> str:
    """Name source lines, and each file once: `, from model.py:41 and 57`."""
    places, previous = [], None
    for file, number in sorted({(line.file, line.number) for line in lines if line.file}):
        places.append(str(number) if file == previous else f"{shorten_path(file)}:{number}")
        previous = file
    shown, hidden = places[:_LINES_NAMED], len(places[_LINES_NAMED:])
    shown += [format_count(hidden, "more line")] if hidden else []
    return f", from {join_words(shown)}" if shown else ""
