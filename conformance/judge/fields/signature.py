"""An exported program's `graph_signature` names the graph's own inputs and outputs, in order. Each
input is the parameter or buffer that eager used there.
"""

import builtins
import re
from collections import defaultdict

from conformance.data.trace import Author, Culprit, GraphNode, Step
from conformance.judge.field import Field, LiveNode, StageKind
from conformance.judge.rule import CORRECT, Fault, Outcome, Subject
from conformance.judge.tying.origins import Key
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage

_STATE = {"PARAMETER": "parameter", "BUFFER": "buffer", "CONSTANT_TENSOR": "attribute"}
_COPIER = Author("", None, Culprit("torch/fx/graph.py", "node_copy", 0))
_NODE = re.compile(r"%\{(\w+)\}")


def _read(node: LiveNode) -> dict[str, object]:
    if node.specs is None:
        return {"spec_names": None, "spec_state": None}
    state = (
        f"{_STATE[spec.kind.name]} {spec.target}" for spec in node.specs if spec.kind.name in _STATE
    )
    # A constant among the outputs is no node, and has no name.
    named = (spec.arg.name for spec in node.specs if spec.arg.name)
    return {"spec_names": list(named), "spec_state": next(state, None)}


def _show(node: GraphNode) -> str:
    return node.meta.get("spec_state") or ", ".join(node.meta.get("spec_names", ()))


def _judge(subject: Subject) -> Outcome | None:
    node, claimed = subject.node, subject.node.meta.get("spec_names")
    if claimed is None:
        return None
    own = [node.name] if node.kind == "input" else _NODE.findall(node.arguments)
    if claimed != own:
        kind = "missing" if len(claimed) < len(own) else "wrong"
        actual, author = ", ".join(claimed) or None, _COPIER if _is_renamed(subject) else None
        return Fault(kind, ", ".join(own), actual, author=author)
    state = node.meta.get("spec_state")
    used = _find_other_kind(subject, state) or _find_used_instead(subject, state) if state else None
    return Fault("wrong", used, state) if used else CORRECT


def _is_renamed(subject: Subject) -> bool:
    """Whether it is a copy of an input that is called like a builtin, which FX does not allow."""
    node = subject.node
    names = [parent.name for parent in subject.tied.parents(subject.graph, node)]
    return (
        node.derived == "copied" and names == node.meta["spec_names"] and names[0] in dir(builtins)
    )


def _find_other_kind(subject: Subject, claimed: str) -> str | None:
    """Return eager's name for the tensor, if a parameter is called a buffer or the reverse."""
    kind, _, path = claimed.partition(" ")
    other = {"parameter": f"buffer {path}", "buffer": f"parameter {path}"}.get(kind)
    return other if other in _collect_eager_reads(subject.tied) else None


def _find_used_instead(subject: Subject, claimed: str) -> str | None:
    """Return the tensor that eager read where the graph reads this input, if that is another."""
    tied = subject.tied
    steps = index_steps_of_users(tied).get((subject.graph.name, subject.node.name), ())
    if claimed not in _collect_eager_reads(tied) or any(claimed in step.reads for step in steps):
        return None
    unfed = (
        name
        for step in steps
        for name in step.reads
        if name not in _index_fed_state(tied)[step.call]
    )
    return next((name for name in unfed if not name.startswith("input")), None)


@once_per_stage
def _collect_eager_reads(tied: TiedStage) -> set[str]:
    return {name for step in tied.eager.steps for name in step.reads}


@once_per_stage
def index_steps_of_users(tied: TiedStage) -> dict[Key, list[Step]]:
    """Map each node to the calls of eager's that its users stand for."""
    steps: dict[Key, list[Step]] = defaultdict(list)
    for key, origins in tied.origins.items():
        for name in tied.by_key[key].inputs:
            steps[key[0], name] += (step for step in origins.steps if step.function)
    return dict(steps)


@once_per_stage
def _index_fed_state(tied: TiedStage) -> dict[int, set[str | None]]:
    """Map each call of eager's to the state that the signature feeds its nodes."""
    fed: dict[int, set[str | None]] = defaultdict(set)
    for key, steps in index_steps_of_users(tied).items():
        for step in steps:
            fed[step.call].add(tied.by_key[key].meta.get("spec_state"))
    return fed


FIELD = Field(
    keys=(),
    authority="torch promises it in `_verify_exported_program_signature` (_export/verifier.py)",
    since_format=3,
    due={StageKind.ANY},
    read=_read,
    show=_show,
    judge=_judge,
)
