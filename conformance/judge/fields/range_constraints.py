"""An exported program's `range_constraints` give each dynamic input size the same range as the
program that it was made from.
"""

from typing import Any

from conformance.data.trace import GraphNode
from conformance.judge.exemptions import Exemption
from conformance.judge.field import Field, LiveNode, StageKind
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import CORRECT, Fault, Outcome, Subject

Range = tuple[int, int | None]  # with no upper bound, None


def _read(node: LiveNode) -> dict[str, object]:
    from conformance.torch_internals.symbols import symbolic_parts

    ranges = getattr(node.owner, "range_constraints", None)
    if node.kind != "input" or not isinstance(ranges, dict):
        return {}
    sizes = [part for part in symbolic_parts(node.val) if not part.is_layout]
    return {
        "ranges": {
            f"size {size.dim}" if size.what == "size" else "the value": _read_range(
                ranges.get(size.expression)
            )
            for size in sizes
        }
        or None,
        "shape_env": next((id(size.live.node.shape_env) for size in sizes), None),
    }


def _read_range(bounds: Any) -> Range | None:
    if bounds is None:
        return None
    lower, upper = (int(end) if end.is_Integer else None for end in (bounds.lower, bounds.upper))
    # torch reasons as if no size were 0 or 1, and checks no lower bound below 3.
    return max(lower or 0, 2), upper


def _get_ranges(node: GraphNode) -> dict[str, Range | None]:
    ranges: dict[str, Range | None] = node.meta.get("ranges", {})
    return ranges


def _describe(size: str, bounds: Range | None) -> str | None:
    if bounds is None:
        return None
    lower = f"at least {bounds[0]}" if bounds[0] > 2 else ""
    upper = "" if bounds[1] is None else f"at most {bounds[1]}"
    return f"{size} is {' and '.join(filter(None, [lower, upper])) or 'unbounded'}"


def _show(node: GraphNode) -> str:
    return ", ".join(filter(None, (_describe(*item) for item in _get_ranges(node).items())))


def _judge(subject: Subject) -> Outcome | None:
    node = subject.node
    if not (ranges := _get_ranges(node)):
        return None
    parents = (p for p in subject.tied.parents(subject.graph, node) if _has_same_symbols(node, p))
    former = [item for parent in parents for item in _get_ranges(parent).items() if item[1]]
    for size, before in former:
        # A size that has become a constant is a matter for `symbolic_sizes`.
        if before and (now := ranges.get(size, before)) != before:
            return Fault(
                "wrong" if now else "missing",
                _describe(size, before),
                _describe(size, now),
                ("narrowed",) if now and _is_within(now, before) else (),
                author=subject.tied.author,
            )
    return CORRECT if former else None


def _has_same_symbols(node: GraphNode, parent: GraphNode) -> bool:
    """Whether no new export stands between the two: that has the ranges which its caller gives."""
    is_copy = node.derived in ("kept", "copied")
    return is_copy or node.meta.get("shape_env") == parent.meta.get("shape_env")


def _is_within(inner: Range, outer: Range) -> bool:
    fits_above = outer[1] is None or (inner[1] is not None and inner[1] <= outer[1])
    return inner[0] >= outer[0] and fits_above


_ON_PURPOSE = Exemption(
    Leniency.NARROWED_SIZE,
    ("wrong",),
    lambda subject: subject.tied.stage.narrows_sizes,
    trait="narrowed",
)

FIELD = Field(
    keys=(),
    authority="torch intends it: `_get_updated_range_constraints` (export/exported_program.py) "
    "carries them on, and `module()` checks its inputs against them",
    since_format=None,
    due={StageKind.ANY},
    read=_read,
    show=_show,
    judge=_judge,
    exemptions=(_ON_PURPOSE,),
)
