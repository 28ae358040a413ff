"""`original_aten` is the ATen op that the node was decomposed from. A pass's new node names its own
op, or that of a node which it replaces.
"""

from conformance.data.ops import short_name
from conformance.judge.exemptions import COMPILER_MADE, SIZE_ARITHMETIC
from conformance.judge.field import Field, LiveNode, Script, StageKind
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import CORRECT, Correct, Fault, Outcome, Subject


def _read(node: LiveNode) -> dict[str, str | None]:
    from conformance.torch_internals.op_names import op_text

    claim = node.meta.get("original_aten")
    return {"original_aten": None if claim is None else op_text(claim)}


def _judge(subject: Subject) -> Outcome | None:
    node, claimed = subject.node, subject.node.original_aten
    if node.kind != "call" or not node.decomposed_from or node.op.startswith("module."):
        return None  # it is no op's part, as the call of a module or a higher-order op is not
    if claimed in node.decomposed_from:
        return CORRECT
    if claimed == node.op and (node.derived == "replaced" or _was_right(subject)):
        return CORRECT
    if claimed in [f"higher_order.{op}" for op in subject.graph.within]:
        return Correct(Leniency.HIGHER_ORDER_NAME)
    if node.unpacks:
        call = subject.tied.by_key[subject.graph.name, node.inputs[0]]
        if claimed in (call.op, *call.decomposed_from):
            return Correct(Leniency.UNPACKED_OP)
    expected, kind = " or ".join(node.decomposed_from), "wrong" if claimed else "missing"
    return Fault(kind, expected, claimed, right={"original_aten": list(node.decomposed_from)})


def _was_right(subject: Subject) -> bool:
    """Whether the node is a pass's node of an earlier stage, which named its own op there."""
    node, parents = subject.node, subject.tied.parents(subject.graph, subject.node)
    return node.derived != "traced" and any(
        parent.original_aten == node.op == parent.op for parent in parents
    )


FIELD = Field(
    keys=("original_aten",),
    authority="torch intends it: `get_fused_kernel_name` (_inductor/utils.py) names kernels by it",
    since_format=3,
    due={
        StageKind.JOINT,
        StageKind.JOINT_WITHOUT_DYNAMO,
        StageKind.SYMBOLIC_AOT,
        StageKind.FROM_AOT,
        StageKind.POST_GRAD,
        StageKind.GAINED_IN_FLOW,
    },
    read=_read,
    show=lambda node: short_name(node.original_aten or ""),
    judge=_judge,
    exemptions=(SIZE_ARITHMETIC, *COMPILER_MADE),
    scripts={
        "original_aten": Script(
            holds="str(actual) in expected and type(actual) is not str",
            write="""
namespace, name, overload = expected[0].split(".")
node.meta["$key"] = getattr(getattr(getattr(torch.ops, namespace), name), overload)
""",
        )
    },
    comparable=str,
)
