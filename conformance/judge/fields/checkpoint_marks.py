"""In a joint graph, exactly the ops of checkpointed regions have `recompute`. In releases that have
`autograd_backward`, the ops of the backward have it. A checkpoint that begins under `no_grad` does
not count.
"""

from enum import Enum
from functools import cache

from conformance.data.ops import family
from conformance.data.trace import GraphNode, Step
from conformance.judge.exemptions import COMPILER_MADE, Exemption
from conformance.judge.field import Field, LiveNode, Script, StageKind, is_a
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import CORRECT, Fault, Outcome, Subject, of_calls


def _read(node: LiveNode) -> dict[str, object]:
    return {
        "recompute": getattr(node.meta.get("recompute"), "name", None),
        "marked_backward": bool(node.meta.get("autograd_backward")) if _has_the_mark() else None,
    }


@cache
def _has_the_mark() -> bool:
    from conformance.torch_internals.names import internals

    return internals.mark_autograd_backward is not None


def _judge(subject: Subject) -> Outcome | None:
    # Only the partitioner reads these marks, and it rewrites them as it goes.
    return _judge_call(subject) if subject.graph.role == "joint" else None


@of_calls
def _judge_call(subject: Subject, truth: Step) -> Outcome:
    node, backward = subject.node, truth.phase != "forward"
    if node.marked_backward not in (None, backward):
        kind, key = "missing" if backward else "leaked", "autograd_backward"
        return Fault(kind, _mark(backward), _mark(not backward), (key,), {key: backward})
    region = None if backward else truth.checkpoint
    recomputed = (node.recompute or "").endswith("RECOMPUTE")
    if region and node.recompute is None:
        return _policy_fault("missing", "a policy", node, ["RECOMPUTE", "SAVE", "OFFLOAD"])
    if region == "whole" and not recomputed:
        return _policy_fault("wrong", "a policy that recomputes", node, ["RECOMPUTE"])
    if not region and recomputed:
        return _policy_fault("leaked", "no policy that recomputes", node, ["None", "SAVE"])
    return CORRECT


def _mark(backward: bool) -> str:
    return "marked autograd_backward" if backward else "not marked autograd_backward"


def _policy_fault(kind: str, expected: str, node: GraphNode, endings: list[str]) -> Fault:
    return Fault(kind, expected, node.recompute, ("recompute",), {"recompute": endings})


_ALIAS = Exemption(
    Leniency.CHECKPOINTED_ALIAS,
    ("missing",),
    lambda subject: family(subject.node.op) == "alias",
    trait="recompute",
)
_SCRIPTS = {
    "autograd_backward": Script(holds="bool(actual) is expected"),
    "recompute": Script(
        holds="str(actual).endswith(tuple(expected))",
        write="""
from torch.utils.checkpoint import CheckpointPolicy

node.meta["$key"] = getattr(CheckpointPolicy, f"PREFER_{expected[0]}", None)
""",
    ),
}

FIELD = Field(
    keys=("recompute", "autograd_backward"),
    authority="torch intends it: `min_cut_rematerialization_partition` "
    "(_functorch/partitioners.py) goes by these marks",
    due={StageKind.JOINT, StageKind.JOINT_WITHOUT_DYNAMO},
    read=_read,
    show=lambda node: f"recompute {node.recompute}, autograd_backward {node.marked_backward}",
    judge=_judge,
    types={"recompute": lambda value: isinstance(value, Enum), "autograd_backward": is_a(bool)},
    exemptions=(_ALIAS, *COMPILER_MADE),
    picks_origin=True,
    scripts=_SCRIPTS,
)
