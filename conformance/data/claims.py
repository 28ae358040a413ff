"""What nodes claim about one another, read the way a consumer of the metadata would read it."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from conformance.data.ops import short_name
from conformance.data.trace import Graph, GraphNode, NodeSource, StackTrace, Stage

BASE = "base"  # in `GraphNode.authors`: who last replaced the tensor that a node views or writes
_CALLABLE = re.compile(r"<(?:built-in )?(?:function|method) '?([\w.<>]+?)'?(?: of .*)?>")


def forward_partners(stage: Stage) -> dict[int, GraphNode]:
    """Map each `seq_nr` to its first forward node. Ops without a gradient repeat the one before."""
    partners: dict[int, GraphNode] = {}
    for _, node in stage.nodes():
        if node.kind == "call" and node.partitioner_tag == "forward" and node.seq_nr is not None:
            partners.setdefault(node.seq_nr, node)
    return partners


@dataclass(frozen=True)
class IndexedStage:
    """A stage, with what would be slow to find out for each of its nodes anew."""

    stage: Stage

    @cached_property
    def forward_partners(self) -> dict[int, GraphNode]:
        return forward_partners(self.stage)


def claims_backward(graph: Graph, node: GraphNode) -> bool:
    """Whether the node's tag, or without one its graph, says that it is of the backward."""
    return node.backward or (node.partitioner_tag is None and graph.role == "backward")


def abridge_stack_trace(text: str) -> StackTrace:
    """Sum up a `stack_trace` by its last line of code, or by the part of that which it marks."""
    *_, above, last = ("", "", *text.rstrip().splitlines())
    code = last if last.strip(" ^~") else above[len(last) - len(last.lstrip()) : len(last)]
    return StackTrace(zlib.crc32(text.encode(errors="replace")), code.strip())


def source_op(source: NodeSource) -> str:
    """Return the op of an earlier node, from the `str(target)` that `from_node` keeps."""
    match = _CALLABLE.fullmatch(source.target)
    return short_name(match[1].rpartition(".")[2] if match else source.target)


def provenance(node: GraphNode) -> Iterator[NodeSource]:
    """Walk the whole `from_node` chain, each entry before those nested in it."""
    return (entry for source in node.from_node for entry in source.chain())


def provenance_text(source: NodeSource) -> str:
    """Describe an entry of `from_node`, as in `replace+create add by my_pass`."""
    by_pass = f"by {source.pass_name}" if source.pass_name else ""
    words = [source.action, source_op(source), by_pass]
    return " ".join(filter(None, words))


def is_users_edit(stage: Stage, node: GraphNode, check: str) -> bool:
    """Whether the user's code gave the node this field, in its own stage or in Inductor."""
    author = node.authors.get(check) or node.authors.get("node")
    return stage.culprit is not None or (author is not None and "custom" in author.pass_name)


def made_by_compiled_autograd(node: GraphNode) -> bool:
    maker = node.authors.get("node")
    return bool(maker and maker.culprit and maker.culprit.file.endswith("/compiled_autograd.py"))


def made_by_replace_pattern(node: GraphNode) -> bool:
    maker = node.authors.get("node")
    culprit = maker.culprit if maker else None
    return culprit is not None and (culprit.through or culprit.name).endswith(":_replace_pattern")
