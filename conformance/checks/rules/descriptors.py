"""The joint graph's descriptors name the right parameter, input, tangent and gradient."""

from collections.abc import Iterator

from conformance.checks.rule import CORRECT, UNJUDGED, Fault, Outcome, Rule, Subject
from conformance.data.trace import GraphNode, Value
from conformance.data.values import same_values


def _judge(subject: Subject) -> Outcome | None:
    node, graph = subject.node, subject.graph
    is_whole = (
        graph.role == "joint" or len([g for g in subject.tied.stage.graphs if not g.within]) == 1
    )
    if node.kind not in ("input", "output") or graph.within or not is_whole:
        return None
    if not node.descriptors:
        if node.kind == "output" and not node.inputs:
            return None
        return Fault("missing", node.holds[0] if node.holds else "a descriptor", None)
    if node.holds:
        claimed = node.descriptors[0] or ""
        # Aliased inputs arrive as one base, which may be any of them.
        right = claimed in node.holds or claimed.startswith("base of")
        return CORRECT if right else Fault("wrong", node.holds[0], claimed)
    if not node.runs:
        return UNJUDGED
    return next(_value_faults(subject, node), CORRECT)


def _value_faults(subject: Subject, node: GraphNode) -> Iterator[Fault]:
    """Tangents, outputs and gradients have no identity, but their values tell them apart."""
    named = subject.tied.eager.witness.named_values
    if len(node.runs[0]) != len(node.descriptors):
        yield Fault("wrong", f"{len(node.runs[0])} descriptors", len(node.descriptors))
    for claimed, value in zip(node.descriptors, node.runs[0], strict=False):
        if value is None or _is_one_of(value, named.get(claimed or "", ())):
            continue
        # A value that matches no name at all is a matter for `outputs` and `gradients`.
        kinds = ("tangent",) if node.kind == "input" else ("output", "gradient")
        true = [
            n for n, values in named.items() if n.startswith(kinds) and _is_one_of(value, values)
        ]
        if true and (claimed is None or claimed.startswith(_CHECKABLE)) and value.norm > 0:
            yield Fault("wrong" if claimed else "missing", true[0], claimed)


_CHECKABLE = ("output", "gradient", "tangent of output", "parameter", "buffer", "input")


def _is_one_of(value: Value, values: tuple[Value, ...]) -> bool:
    return any(same_values(value, each) and value.type.shape == each.type.shape for each in values)


RULE = Rule(_judge)
