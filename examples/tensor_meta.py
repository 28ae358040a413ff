"""`tensor_meta`, where a node has it, has the shape of the real value."""

from conformance.data.trace import GraphNode
from conformance.rules.field import Field, LiveNode, Script, SnapshotText, StageKind
from conformance.rules.rule import CORRECT, Fault, Outcome, Subject


def _read(node: LiveNode) -> dict[str, list[str] | None]:
    shape = getattr(node.meta.get("tensor_meta"), "shape", None)
    return {"tensor_meta": None if shape is None else list(map(str, shape))}


def _show(node: GraphNode) -> str:
    return f"tensor_meta {node.meta['tensor_meta']}" if "tensor_meta" in node.meta else ""


def _judge(subject: Subject) -> Outcome | None:
    claimed, runs = subject.node.meta.get("tensor_meta"), subject.node.runs
    if claimed is None or not runs or runs[0][0] is None:
        return None
    real = list(runs[0][0].type.shape)
    if all(a == str(b) or not a.isdigit() for a, b in zip(claimed, real, strict=False)):
        return CORRECT
    return Fault("wrong", real, claimed, right={"tensor_meta": real})


FIELD = Field(
    keys=("tensor_meta",),
    authority="torch intends it: `ShapeProp` (fx/passes/shape_prop.py) writes it for other passes",
    due={StageKind.EXPORTED, StageKind.DECOMPOSED},
    read=_read,
    show=_show,
    judge=_judge,
    snapshot=SnapshotText(lambda node, _stage: filter(None, [_show(node)])),
    scripts={
        "tensor_meta": Script(
            read='actual = list(node.meta["$key"].shape)',
            write='node.meta["$key"] = node.meta["$key"]._replace(shape=expected)',
        )
    },
)
