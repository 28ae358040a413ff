"""Why one finding is one: its node's way through the stages, the culprit's code, and the rule."""

from collections.abc import Iterator

from conformance.checks.grounds import grounds_of
from conformance.checks.tying.origins import SENTENCES
from conformance.data.claims import provenance, provenance_text
from conformance.data.plain import annotation_text
from conformance.data.results import Cell, Finding
from conformance.data.trace import GraphNode, TensorType
from conformance.report.paths import short_path
from conformance.report.places import forebears, place_of, stages_to
from conformance.report.wording import labelled


def explanation(cell: Cell, finding: Finding, culprits_line: str) -> Iterator[str]:
    if culprits_line:
        yield from labelled("its code", culprits_line)
    yield from _way(cell, finding)
    if grounds := grounds_of(finding.check):
        yield from labelled("requires", grounds.requires)
        yield from labelled("word", grounds.word)


def _way(cell: Cell, finding: Finding) -> Iterator[str]:
    node, check = place_of(cell, finding)[1], finding.field or finding.check
    if node is None:
        if names := [each.name for each in stages_to(cell, finding.stage)]:
            yield from labelled("way", f"{' > '.join(names)}; it is about no one node")
        return
    rows: list[tuple[str, str]] = []
    if frame := node.true_frame:
        rows.append(("eager", f"{frame.text}  ({short_path(frame.file)}:{frame.line})"))
    for stage, each in forebears(cell, finding.stage, node):
        graph = next(graph.name for graph, other in stage.nodes() if other is each)
        rows.append(
            (stage.name, f"{each.name} = {each.op}" + f", in {graph}" * (graph != "forward"))
        )
        if each.tie:
            rows.append(("", f"tie: {SENTENCES[each.tie]}"))
        if claim := _claim(each, check):
            rows.append(("", f"{check}: {claim}" + "  <- at fault" * (check in each.faulty)))
    width = max(len(name) for name, _ in rows)
    yield f"way through {cell.pipeline}:"
    yield from (f"  {name:<{width}}  {text}" for name, text in rows)


def _claim(node: GraphNode, check: str) -> str | None:
    """None for a check that is about no field of torch's."""
    frame = node.frame
    claims = {
        "annotations": annotation_text(node.annotation),
        "stack_trace": frame and f"{frame.text}  (line {frame.line})",
        "module_stack": " > ".join(each.path or each.type for each in node.module_calls),
        "source_fn": node.function,
        "autograd_pairing": f"{node.tag or 'no tag'}, seq_nr {node.seq_nr}",
        "checkpoint_marks": f"recompute {node.recompute}, autograd_backward {node.marked_backward}",
        "provenance": " < ".join(map(provenance_text, provenance(node))),
        "static_inputs": node.static,
        "value_meta": ", ".join(map(_type_text, filter(None, node.declared or ()))),
        "descriptors": ", ".join(filter(None, node.descriptors)),
    }
    return (claims[check] or "nothing") if check in claims else None


def _type_text(declared: TensorType) -> str:
    strides = f" with strides {list(declared.strides)}" if declared.strides else ""
    return f"{declared}{strides} at offset {declared.offset}"
