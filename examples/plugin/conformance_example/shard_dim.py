"""`shard_dim`, which a sharding pass of ours writes, is a dimension of the real value."""

from conformance.extending import (
    CORRECT,
    Fault,
    Field,
    GraphNode,
    Outcome,
    Script,
    SnapshotText,
    Subject,
    is_a,
)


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
    show=_show,
    judge=_judge,
    types={"shard_dim": is_a(int)},
    snapshot=SnapshotText(lambda node, _stage: filter(None, [_show(node)])),
    scripts={"shard_dim": Script(holds="actual in expected", write='node.meta["$key"] = 0')},
)
