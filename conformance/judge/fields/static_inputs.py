"""Parameters, buffers and modules' tensor attributes are marked static. An argument is marked
static only if it is a parameter, or was passed to `mark_static_address`.
"""

from collections.abc import Iterator

from conformance.data.claims import IndexedStage
from conformance.data.trace import GraphNode
from conformance.judge.field import Field, Script, SnapshotText, StageKind
from conformance.judge.rule import CORRECT, Fault, Outcome, Subject

_MARK = "_dynamo_static_input_type"


def _show_in_snapshot(node: GraphNode, _stage: IndexedStage) -> Iterator[str]:
    if node.static and node.kind in ("input", "attribute"):
        yield "static" if node.static == "static" else f"static ({node.static})"


def _judge(subject: Subject) -> Outcome | None:
    node = subject.node
    marked = subject.tied.eager.witness.static_inputs
    kinds = {"marked" if name in marked else name.split()[0] for name in node.holds}
    # A backward graph's and a subgraph's inputs are values from the graph before or around it.
    if not kinds or subject.graph.role == "backward" or subject.graph.within:
        return None
    if "input" not in kinds and not node.static:
        return Fault(
            "missing", f"{node.holds[0]} is static", None, right=_make_right_value(subject, True)
        )
    if kinds == {"input"} and node.static:
        expected = f"{node.holds[0]} is not static"
        return Fault("leaked", expected, node.static, right=_make_right_value(subject, False))
    return CORRECT


def _make_right_value(subject: Subject, is_static: bool) -> dict[str, bool]:
    # Inductor is told its static inputs by position, and reads no key of `meta`.
    return {} if subject.tied.pairs_backward else {"tensor_dict": is_static}


_SCRIPT = Script(
    read=f'actual = bool(node.meta.get("tensor_dict", {{}}).get("{_MARK}"))',
    write=f'node.meta["tensor_dict"] = {{"{_MARK}": expected}}',
)

FIELD = Field(
    keys=("tensor_dict",),
    authority="torch intends it: CUDA graphs rely on it",
    due={StageKind.DYNAMO, StageKind.POST_GRAD},
    read=lambda node: {"static": (node.meta.get("tensor_dict") or {}).get(_MARK)},
    show=lambda node: node.static or "",
    judge=_judge,
    types={"tensor_dict": lambda value: isinstance(value, dict)},
    snapshot=SnapshotText(_show_in_snapshot, position=5),
    scripts={"tensor_dict": _SCRIPT},
    comparable=lambda value: value.get(_MARK) if isinstance(value, dict) else type(value),
)
