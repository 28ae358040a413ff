"""In a checkpointed region of a joint graph, `recompute` is what the region's policy answered for
that op in eager. A pass leaves it as it is.
"""

from conformance.data.trace import Step
from conformance.judge.field import Field, Script, StageKind
from conformance.judge.rule import CORRECT, UNJUDGED, Fault, Outcome, Subject, of_calls


@of_calls
def _judge(subject: Subject, truth: Step) -> Outcome | None:
    node = subject.node
    in_region = subject.graph.role == "joint" and truth.phase == "forward" and truth.checkpoint
    if not in_region or node.recompute is None:  # `checkpoint_marks` asks that it is there
        return None
    right = sorted(_find_answers(subject) or _find_inherited(subject))
    if not right:
        return UNJUDGED
    if node.recompute in right:
        return CORRECT
    return Fault("wrong", " or ".join(right), node.recompute, right={"recompute": right})


def _find_answers(subject: Subject) -> set[str]:
    """Return the policy's answers for the node's op. A tracer may run ops that eager does not."""
    ops = set(subject.node.decomposed_from)
    asked = [policy for step in subject.origins.steps for policy in step.policies]
    return {answer for op, answer in asked if op in ops}


def _find_inherited(subject: Subject) -> set[str]:
    parents = subject.tied.parents(subject.graph, subject.node) if subject.node.parents else []
    return {parent.recompute for parent in parents if parent.recompute}


FIELD = Field(
    keys=("recompute",),
    authority="torch promises it in the docstring of `CheckpointPolicy` (utils/checkpoint.py)",
    since_format=3,
    due={StageKind.JOINT, StageKind.JOINT_WITHOUT_DYNAMO},
    read=lambda _node: {},  # `checkpoint_marks` has read it
    show=lambda node: node.recompute or "",
    judge=_judge,
    scripts={
        "recompute": Script(
            holds="actual.name in expected",
            write='node.meta["$key"] = torch.utils.checkpoint.CheckpointPolicy[expected[0]]',
        )
    },
)
