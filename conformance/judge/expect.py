"""`expect`: the facts that the case has written down."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from msgspec.structs import replace

from conformance.data.annotations import to_annotation
from conformance.data.case import Expectation, Kernel, Node, as_names
from conformance.data.claims import claims_backward, forward_partners, provenance, provenance_text
from conformance.data.ops import selects, short_name
from conformance.data.pipelines import names_stage
from conformance.data.results import Finding
from conformance.data.trace import Graph, GraphNode, Stage, Trace, Witness
from conformance.judge.fields.annotations import make_annotation_fault
from conformance.judge.findings import make_node_finding
from conformance.judge.nodes import Judged
from conformance.judge.rule import Fault


def select_for_device(expectations: Sequence[Expectation], witness: Witness) -> list[Expectation]:
    """Keep the expectations for the device that eager computed on.

    A model on a GPU may use the CPU as well.
    """
    named = chain.from_iterable(witness.named_values.values())
    values = chain(named, (value for op in witness.ops for value in op.values))
    device = "cuda" if any(tensor.type.device == "cuda" for tensor in values) else "cpu"
    return [expectation for expectation in expectations if expectation.device in (None, device)]


def applies(expectation: Expectation, pipeline: str, stage: Stage) -> bool:
    """Whether the expectation is to be judged at this stage."""
    if stage.raised and not stage.graphs:
        return False  # `capture` reports it
    if expectation.stage is None:
        return bool(stage.graphs)
    return names_stage(as_names(expectation.stage), pipeline, stage.name)


def judge_expectation(
    expectation: Expectation, trace: Trace, stage: Stage, judged: Sequence[Judged]
) -> Iterator[Finding]:
    """Yield a finding for each way in which the stage contradicts the expectation."""
    if isinstance(expectation, Kernel):
        findings = _judge_kernel(expectation, trace, stage)
    else:
        findings = _judge_nodes(expectation, stage, judged)
    return (replace(finding, message=str(expectation)) for finding in findings)


def _judge_nodes(expected: Node, stage: Stage, judged: Sequence[Judged]) -> Iterator[Finding]:
    selected = [
        judgement
        for judgement in judged
        if _is_selected(expected, judgement.subject.graph, judgement.subject.node)
    ]
    count = expected.count if expected.annotations is None else len(expected.annotations)
    if len(selected) != count and (count is not None or not selected):
        yield Finding(
            "expect",
            "count" if selected else "unselected",
            stage.name,
            op=", ".join(as_names(expected.op)) or None,
            source=expected.source,
            expected="at least one node" if count is None else _format_count(count),
            actual=_format_count(len(selected)),
        )
        return
    partners = forward_partners(stage)
    for index, judgement in enumerate(selected):
        subject = judgement.subject
        annotation = expected.annotations[index] if expected.annotations else expected.annotation
        faults = _compare_facts(expected, subject.node, partners)
        for field, fault in [*_compare_annotation(annotation, subject.node), *faults]:
            # The rule for the field knows the circumstances and the right value, if it objects too.
            if by_rule := judgement.faults.get(field):
                right = fault.right or by_rule.right
                fault = dataclasses.replace(
                    fault, traits=by_rule.traits, right=right, author=by_rule.author
                )
            yield make_node_finding("expect", fault, subject, field)


def _format_count(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"


def _is_selected(expected: Node, graph: Graph, node: GraphNode) -> bool:
    ops = as_names(expected.op)
    named = (
        any(selects(op, node.op) for op in ops)
        if ops
        else node.kind == "call" or bool(expected.holds)
    )
    phase = "backward" if claims_backward(graph, node) else "forward"
    return (
        named
        and (expected.holds is None or expected.holds in node.holds)
        and (expected.source is None or expected.source in (node.frame.text if node.frame else ""))
        and expected.module in (None, node.module_calls[-1].path if node.module_calls else "")
        and expected.phase in (None, phase)
        and expected.graph in (None, graph.role)
        and expected.within in (None, *(graph.within or [""]))
    )


def _compare_annotation(
    annotation: Mapping[str, object] | None, node: GraphNode
) -> Iterator[tuple[str, Fault]]:
    if annotation is None:
        return
    expected = to_annotation(annotation)
    asked_for = {key: value for key, value in node.torch_annotation.items() if key in expected}
    actual = node.annotation | asked_for
    if actual != expected:
        yield "annotations", make_annotation_fault(expected, actual)


def _compare_facts(
    expected: Node, node: GraphNode, partners: Mapping[int, GraphNode]
) -> Iterator[tuple[str, Fault]]:
    """Yield the field and the fault for each expected fact that the node contradicts."""
    paired = node.backward and not node.accumulates and node.seq_nr is not None
    partner = partners.get(node.seq_nr or 0) if paired else None
    types = ", ".join(map(str, node.val)) if node.val else None
    first = node.val[0] if node.val else None
    function = node.function and short_name(node.function)
    static = bool(node.static) if isinstance(expected.static, bool) else node.static
    for field, wanted, actual, same in (
        ("stack_trace", expected.line, node.frame and node.frame.text, _is_equal),
        ("module_stack", expected.modules, [call.path for call in node.module_calls], _is_equal),
        ("source_fn", expected.source_fn, function, _is_equal),
        ("original_aten", expected.original_aten, node.original_aten, _is_same_op),
        ("autograd_pairing", expected.backward_of, partner and partner.op, _is_same_op),
        (
            "provenance",
            expected.provenance,
            list(map(provenance_text, provenance(node))),
            _is_same_chain,
        ),
        ("static_inputs", expected.static, static, _is_equal),
        ("value_meta", expected.value, types, _is_equal),
        ("descriptors", expected.descriptor, ", ".join(map(str, node.descriptors)), _is_equal),
        ("stack_trace", expected.stack, [frame.text for frame in node.frames], _is_equal),
        ("module_stack", expected.calls, [call.index for call in node.module_calls], _is_equal),
        ("value_meta", expected.strides, first and list(first.strides or ()), _is_equal),
        ("value_meta", expected.offset, first and first.offset, _is_equal),
        ("checkpoint_marks", expected.recompute, node.recompute or "", _is_equal),
    ):
        if wanted is not None and not same(wanted, actual):
            kind = "missing" if not actual else "wrong" if wanted else "leaked"
            yield (
                field,
                Fault(kind, wanted, actual, right=_make_right_value(expected, node, wanted)),
            )


def _make_right_value(expected: Node, node: GraphNode, wanted: Any) -> dict[str, object]:
    """Return the expected value as a reproducer asserts it, if the expectation says enough."""
    if wanted is expected.line or wanted is expected.stack:
        return {"stack_trace": list(as_names(wanted))}
    if wanted is expected.modules:
        return {
            "fwd_nn_module_stack" if node.backward else "nn_module_stack": dict.fromkeys(
                wanted or ()
            )
        }
    if wanted is expected.source_fn:
        return {"fwd_source_fn_stack" if node.backward else node.source_key: [wanted]}
    return {}


def _is_equal(wanted: object, actual: object) -> bool:
    return (list(wanted) if isinstance(wanted, tuple) else wanted) == actual


def _is_same_op(wanted: object, actual: object) -> bool:
    return actual is not None and selects(str(wanted), str(actual))


def _is_same_chain(wanted: object, actual: object) -> bool:
    """Whether a `from_node` chain is the expected one, whose entries may leave out `by <pass>`."""
    assert isinstance(wanted, Sequence) and isinstance(actual, list)
    return len(wanted) == len(actual) and all(
        found == entry or found.startswith(f"{entry} by ")
        for entry, found in zip(wanted, actual, strict=True)
    )


def _judge_kernel(expected: Kernel, trace: Trace, stage: Stage) -> Iterator[Finding]:
    post_grad = next(trace.ancestors(stage))
    ops = {(graph.name, node.name): node.op for graph, node in post_grad.nodes()}
    found = [
        sorted(short_name(ops.get((kernels.graph, name), name)) for name in names)
        for kernels in stage.kernels
        if kernels.graph.startswith(expected.graph)
        for kernel, names in kernels.kernel_to_post.items()
        if expected.kind in (None, "extern" if "." in kernel else "generated")
    ]
    wanted = sorted(map(short_name, expected.ops))
    if wanted not in found:
        unmapped = any(
            kernels.graph.startswith(expected.graph) and not kernels.kernel_to_post
            for kernels in stage.kernels
        )
        yield Finding(
            "expect",
            "wrong" if found else "missing",
            stage.name,
            expected=wanted,
            actual=found,
            field="provenance",
            traits=(expected.graph, "empty-mapping") if unmapped else (expected.graph,),
        )
