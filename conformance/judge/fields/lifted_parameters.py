"""A parameter of the model is a parameter in the exported program's signature, not a constant."""

from conformance.judge.field import Field, LiveNode, StageKind
from conformance.judge.fields.signature import index_steps_of_users
from conformance.judge.rule import CORRECT, Fault, Outcome, Subject


def _read(node: LiveNode) -> dict[str, object]:
    """Name the parameters whose very memory a constant input has."""
    from conformance.torch_internals.tensors import is_same_memory

    specs = (spec for spec in node.specs or () if spec.kind.name == "CONSTANT_TENSOR")
    constants = (node.owner.constants.get(spec.target) for spec in specs)
    same = [
        f"parameter {name}"
        for constant in constants
        for name, parameter in node.owner.named_parameters()
        if is_same_memory(constant, parameter)
    ]
    return {"same_as_parameters": same or None}


def _judge(subject: Subject) -> Outcome | None:
    kind, _, target = subject.node.meta.get("spec_state", "").partition(" ")
    if kind != "attribute":
        return CORRECT if kind == "parameter" else None
    if parameter := _find_parameter_of_eager(subject):
        return Fault("wrong", parameter, f"constant {target}")
    if parameter := _find_former_parameter(subject):
        return Fault("wrong", parameter, f"constant {target}", author=subject.tied.author)
    return CORRECT


def _find_parameter_of_eager(subject: Subject) -> str | None:
    """Return the parameter that eager read in the constant's place.

    Memory alone does not tell: the model may keep a `detach()` of a parameter, which is a constant.
    """
    node, same = subject.node, subject.node.meta.get("same_as_parameters")
    if not same:
        return None
    steps = index_steps_of_users(subject.tied).get((subject.graph.name, node.name), ())
    read = {name for step in steps for name in step.reads}
    return None if node.meta["spec_state"] in read else min(read.intersection(same), default=None)


def _find_former_parameter(subject: Subject) -> str | None:
    """Return the parameter that this input was in the stage before."""
    node = subject.node
    parents = subject.tied.parents(subject.graph, node) if node.derived != "replaced" else ()
    states: list[str] = [parent.meta.get("spec_state", "") for parent in parents]
    return next((state for state in states if state.startswith("parameter ")), None)


FIELD = Field(
    keys=(),
    authority="torch promises it in the docstring of `ExportGraphSignature` "
    "(export/graph_signature.py)",
    since_format=None,
    due={StageKind.ANY},
    read=_read,
    show=lambda _node: "",
    judge=_judge,
)
