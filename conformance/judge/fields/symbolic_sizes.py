"""Each symbolic expression in `val` evaluates to the real size, stride or number for the given
inputs. A symbolic size stays symbolic, with the same symbols.
"""

import re

from conformance.data.plain import leaves
from conformance.data.trace import GraphNode
from conformance.data.values import same_values
from conformance.judge.exemptions import Exemption
from conformance.judge.field import Field, LiveNode, Script, StageKind
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import CORRECT, UNJUDGED, Fault, Outcome, Subject
from conformance.judge.tensor_types import OTHER_INPUTS, ByType, blame_meta_function
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage

_SYMBOL = re.compile(r"\b[su]\d+\b")
Shape = tuple[int | str, ...]


def _read(node: LiveNode) -> dict[str, str | None]:
    is_integer = type(node.val).__name__ in ("SymInt", "int")
    return {"integer": str(next(leaves(node.val))) if is_integer else None}


def _list_shapes(node: GraphNode) -> list[Shape]:
    """Return the declared shape of each result. An integer counts as a shape of one size."""
    if "integer" in node.meta:
        return [(node.meta["integer"],)]
    return [declared.shape if declared else () for declared in node.val or ()]


def _parse_symbols(*sizes: int | str) -> set[str]:
    return {name for size in sizes if isinstance(size, str) for name in _SYMBOL.findall(size)}


def _collect_symbols(node: GraphNode) -> set[str]:
    return _parse_symbols(*(size for shape in _list_shapes(node) for size in shape))


def _show(node: GraphNode) -> str:
    return ", ".join(map(_describe, _list_shapes(node))) if _collect_symbols(node) else ""


def _describe(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _judge(subject: Subject) -> Outcome | None:
    node, tied = subject.node, subject.tied
    if node.kind == "output" or not any(map(_collect_input_symbols, (tied, *tied.ancestors))):
        return None
    if fault := _judge_numbers(node) or _judge_symbols(subject):
        return fault
    return (CORRECT if node.runs else UNJUDGED) if _collect_symbols(node) else None


def _judge_numbers(node: GraphNode) -> Fault | None:
    for wrong in sorted(node.wrong_sizes, key=lambda size: size.is_layout):
        value = "has a symbol that no input has" if wrong.value is None else f"is {wrong.value}"
        return Fault(
            "wrong",
            f"{wrong.what} is {wrong.real}",
            f"{wrong.what} is {wrong.expression}, which {value}",
            ("layout",) if wrong.is_layout else (),
            {"val": [wrong.what, wrong.real]},
            blame_meta_function(node),
        )
    return None


def _judge_symbols(subject: Subject) -> Fault | None:
    """Compare the node's sizes with those that the same tensor had in the stage before."""
    node, tied = subject.node, subject.tied
    alike = [parent for parent in tied.parents(subject.graph, node) if _is_same_value(node, parent)]
    faults = [_compare_with(subject, parent) for parent in alike]
    return faults[0] if faults and all(faults) else None


def _is_same_value(node: GraphNode, parent: GraphNode) -> bool:
    if not (node.runs and parent.runs and any(node.runs[0])):
        return node.derived in ("kept", "copied") and node.op == parent.op
    return len(node.runs[0]) == len(parent.runs[0]) and all(
        a and b and same_values(a, b) and a.type.shape == b.type.shape
        for a, b in zip(node.runs[0], parent.runs[0], strict=True)
    )


def _compare_with(subject: Subject, parent: GraphNode) -> Fault | None:
    shapes = zip(_list_shapes(parent), _list_shapes(subject.node), strict=False)
    for old, new in ((a, b) for a, b in shapes if len(a) == len(b)):
        for dim, (before, now) in enumerate(zip(old, new, strict=True)):
            if traits := _classify_loss(subject, _parse_symbols(before), _parse_symbols(now)):
                return Fault(
                    "wrong",
                    _describe(old),
                    _describe(new),
                    traits,
                    {"val": [f"size {dim}", before]},
                )
    return None


def _classify_loss(subject: Subject, before: set[str], now: set[str]) -> tuple[str, ...]:
    """Return the traits of the fault if a size has lost symbols, and else none."""
    lost = before - now
    if lost & _collect_input_symbols(subject.tied) and subject.node.kind == "call":
        is_guarded = lost <= set(subject.tied.stage.specialized)
        return ("other-symbol" if now else "frozen", *(["guarded"] if is_guarded else []))
    # A new capture has symbols of its own, so here only a constant shows a loss.
    if lost and not now:
        return ("frozen", "guarded") if lost <= set(subject.tied.stage.specialized) else ("frozen",)
    return ()


@once_per_stage
def _collect_input_symbols(tied: TiedStage) -> set[str]:
    """Return the symbols that the stage's graphs take, or that arise in them from data."""
    return {
        name
        for _, node in tied.stage.nodes()
        for name in _collect_symbols(node)
        if node.kind == "input" or name.startswith("u")
    }


_EXEMPTIONS = (
    OTHER_INPUTS,
    Exemption(
        Leniency.GUARDED_SIZE,
        ("wrong",),
        lambda subject: subject.tied.stage.culprit is None,
        trait="guarded",
    ),
    Exemption(
        Leniency.NARROWED_SIZE,
        ("wrong",),
        lambda subject: subject.tied.stage.narrows_sizes,
        trait="frozen",
    ),
)

# `expected` names a number of the first result, with its value on the example or as an expression.
_SCRIPT = Script(
    read="""
(what, *dim), wanted = expected[0].split(), expected[1]
value = torch.utils._pytree.tree_leaves(node.meta.get("val", node.meta.get("example_value")))[0]
method = what.replace("offset", "storage_offset")
actual = getattr(value, method)(*map(int, dim)) if hasattr(value, method) else value
""",
    holds='wanted in (str(actual), getattr(getattr(actual, "node", None), "hint", None))',
    write="""
size = wanted if isinstance(wanted, str) else SimpleNamespace(node=SimpleNamespace(hint=wanted))
node.meta["val"] = size
""",
)

FIELD = Field(
    keys=("val", "example_value"),
    authority="torch intends it: Inductor and ExecuTorch allocate by these expressions",
    since_format=3,
    due={StageKind.ANY},
    read=_read,
    show=_show,
    judge=_judge,
    exemptions=_EXEMPTIONS,
    scripts={"val": _SCRIPT},
    comparable=ByType,
)
