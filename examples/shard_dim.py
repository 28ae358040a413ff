"""`shard_dim`, which a sharding pass of ours writes, is a dimension of the real value."""

from conformance.data.trace import GraphNode
from conformance.judge.field import Field, Script, SnapshotText, StageKind, is_a
from conformance.judge.rule import CORRECT, Fault, Outcome, Subject


def _show(node: GraphNode) -> str:
    return f"shard_dim {node.meta['shard_dim']}" if "shard_dim" in node.meta else ""


def _judge(subject: Subject) -> Outcome | None:
    claimed, runs = subject.node.meta.get("shard_dim"), subject.node.runs
    if claimed is None or not runs or runs[0][0] is None:
        return None
    dims = list(range(len(runs[0][0].type.shape)))
    return CORRECT if claimed in dims else Fault("wrong", dims, claimed, right={"shard_dim": dims})


FIELD = Field(
    keys=("shard_dim",),
    authority="ours: the runtime splits each result along it",
    due={StageKind.EXPORTED, StageKind.DECOMPOSED},
    read=lambda node: {"shard_dim": node.meta.get("shard_dim")},
    show=_show,
    judge=_judge,
    types={"shard_dim": is_a(int)},
    snapshot=SnapshotText(lambda node, _stage: filter(None, [_show(node)])),
    scripts={"shard_dim": Script(holds="actual in expected", write='node.meta["$key"] = 0')},
)
