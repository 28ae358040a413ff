"""A trace as text that is the same in every folder, process and Python version.

Nothing that torch numbers gets in: nodes, symbols and subgraphs are named here, from the graph.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from conformance.checks.checking import Checked
from conformance.checks.kernel_maps import kernel_name
from conformance.data.claims import forward_partners, provenance, provenance_text, source_op
from conformance.data.ops import short_name
from conformance.data.plain import Annotation, annotation_text
from conformance.data.trace import (
    Frame,
    Graph,
    GraphNode,
    KernelMap,
    ModuleCall,
    Stage,
    Trace,
    Witness,
)
from conformance.records.snapshots.formats import in_format, with_header

_REFERENCE = re.compile(r"%\{(\w+)\}")
_SYMBOL = re.compile(r"\b(?:s|u|zf|zuf)\d+\b")
_NUMBERED = re.compile(r"(_\d+)+(?=')")
_ASSERTED_NODE = re.compile(r" on node '\w+'")
_GROUP = re.compile(r"'\w+'$")

Labels = dict[tuple[str, str], str]
# The rules that reject a row, by its stage, graph, and node or kernel.
Rejections = dict[tuple[str | None, ...], tuple[str, ...]]


def render_trace(trace: Trace, checked: Checked | None = None) -> str:
    """With `checked`, each row that a rule rejects says so, whether or not a defect is known."""
    if trace.pipeline == "eager":  # its text is as format 1 had it, and needs no header
        return _sections({stage.name: list(_witness(trace.witness)) for stage in trace.stages})
    rejected = _rejections(checked) if checked else {}
    bodies = {stage.name: list(_stage(trace, stage, rejected)) for stage in trace.stages}
    return with_header(_sections(bodies))


def stage_text(stage: Stage) -> str:
    """Of graphs that no pipeline has made, and no rule has judged."""
    return "".join(f"{row}\n" for row in _stage(Trace("", Witness(), (stage,)), stage, {}))


def _sections(bodies: dict[str, list[str]]) -> str:
    sections = []
    first: dict[str, str] = {}
    for name, body in bodies.items():
        # Stages are the same if format 1 finds them so, or its texts would no longer agree.
        same = first.setdefault(in_format(with_header("\n".join([*body, ""])), 1), name)
        if body and same != name:
            other = Counter(body) - Counter(bodies[same])
            lines = [f"the same as {same}", *(f"!! but {row.strip()}" for row in other.elements())]
        else:
            lines = body or ["nothing"]
        sections.append("\n".join([f"== {name} ==", *lines]))
    return "\n\n".join(sections) + "\n"


def _rejections(checked: Checked) -> Rejections:
    rejected: Rejections = {
        (stage.name, graph.name, node.name): node.faulty
        for stage in checked.stages
        for graph, node in stage.nodes()
    }
    with_kernels = {stage.name for stage in checked.stages if stage.kernels}
    for each in checked.findings:
        if each.stage in with_kernels and each.check == "provenance":
            rejected[each.stage, each.graph, each.op] = (each.check,)
    return rejected


def _marked(row: str, rules: Sequence[str] | None) -> str:
    return f"{row}  !! rejected by {', '.join(sorted(rules))}" if rules else row


def _context(frame: Frame | None, modules: tuple[ModuleCall, ...], annotation: Annotation) -> str:
    parts = [f"`{frame.text}`" if frame else "no source line"]
    if modules:
        parts.append("in " + " > ".join(f"{m.path or 'unnamed'} ({m.type})" for m in modules))
    if annotation:
        parts.append(f"annotated {annotation_text(annotation)}")
    return "  " + ", ".join(parts)


def _grouped(rows: Iterator[tuple[str | None, str]]) -> Iterator[str]:
    """Rows under their context, which is repeated only when it changes."""
    current = None
    for context, row in rows:
        if context is not None and context != current:
            yield context
        current = context
        yield f"  {row}" if context is None else f"    {row}"


def _witness(witness: Witness) -> Iterator[str]:
    def rows() -> Iterator[tuple[str, str]]:
        for op in witness.ops:
            step = witness.steps[op.step]
            types = ", ".join(str(value.type) for value in op.values) or "no value"
            notes = {
                "forward": "",
                "backward": f"  | backward of {short_name(step.function)}",
                "accumulation": "  | accumulates gradients",
            }
            row = f"{op.op}: {types}{notes[step.phase]}"
            yield _context(step.frame, step.modules, step.annotation), row

    yield "ops"
    yield from _grouped(rows())
    for check in ("outputs", "gradients", "mutations"):
        seen = [each for each in witness.observations if each.check == check and not each.detail]
        seen = [each for each in seen if each.changed or check != "mutations"]
        yield from [check] if seen else []
        yield from (f"  {each.name}: {each.form}" for each in seen)


def _stage(trace: Trace, stage: Stage, rejected: Rejections) -> Iterator[str]:
    if stage.raised:
        yield f"raises {stage.raised.types[0]}"  # its message holds paths and generated names
    for graph in stage.graphs:
        yield f"graph {graph.name}" + (f", in {' > '.join(graph.within)}" if graph.within else "")
        yield from _grouped(_GraphText(stage, graph).rows(rejected))
    for kernels in stage.kernels:
        yield from _kernels(stage, kernels, node_labels(next(trace.ancestors(stage))), rejected)


def node_labels(stage: Stage) -> Labels:
    """`mul`, `mul#2`, ...: numbered per op, so that a new node renames few others."""
    labels = {}
    for graph in stage.graphs:
        counts: Counter[str] = Counter()
        for node in graph.nodes:
            label = _base_label(node)
            counts[label] += 1
            labels[graph.name, node.name] = (
                label if counts[label] == 1 else f"{label}#{counts[label]}"
            )
    return labels


def _base_label(node: GraphNode) -> str:
    if node.kind == "attribute":
        return "subgraph" if node.subgraphs else "constant"
    if node.kind != "input":
        return short_name(node.op)
    if not node.holds:
        return "tangent" if node.name.startswith("tangents") else "value"
    kind, _, name = node.holds[0].partition(" ")
    return f"input[{name}]" if kind == "input" else name


class _GraphText:
    def __init__(self, stage: Stage, graph: Graph) -> None:
        self._stage = stage.name
        self._graph = graph
        labels = node_labels(Stage(stage.name, graphs=(graph,)))
        self._labels = {name: label for (_, name), label in labels.items()}
        self._partners = forward_partners(stage)
        # Elsewhere they are left over from an inner trace, and describe its arguments.
        self._has_descriptors = "descriptors" in stage.supplies
        self._symbols: dict[str, str] = {}

    def rows(self, rejected: Rejections) -> Iterator[tuple[str | None, str]]:
        for node in self._graph.nodes:
            context, row = self._row(node)
            yield context, _marked(row, rejected.get((self._stage, self._graph.name, node.name)))

    def _row(self, node: GraphNode) -> tuple[str | None, str]:
        if node.kind == "call":
            return _context(node.frame, node.module_calls, node.annotation), self._call(node)
        if node.kind == "output":
            described = [each or "nothing" for each in self._descriptors(node)]
            return None, _with_notes(f"return {self._arguments(node)}", described)
        return None, self._input(node)

    def _descriptors(self, node: GraphNode) -> tuple[str | None, ...]:
        return node.descriptors if self._has_descriptors else ()

    def _input(self, node: GraphNode) -> str:
        label = self._labels[node.name]
        if node.subgraphs:
            return f"{label} = {node.subgraphs[0]}"
        notes = [f"described as {each}" for each in self._descriptors(node)]
        if node.static:
            notes.append("static" if node.static == "static" else f"static ({node.static})")
        return _with_notes(f"{label}: {self._types(node)}", notes)

    def _call(self, node: GraphNode) -> str:
        notes = [f"source {node.function}"] if node.function else []
        if node.accumulates:
            notes.append("accumulates gradients")
        elif node.backward:
            partner = None if node.seq_nr is None else self._partners.get(node.seq_nr)
            notes.append(
                f"backward of {short_name(partner.op)}" if partner else "backward, unpaired"
            )
        # Every re-trace is a `create`. Only the other entries are worth their pass names.
        chain = [
            source_op(each)
            if each.name and each.action == "create"
            else f"({provenance_text(each)})"
            for each in provenance(node)
        ]
        notes += [f"from {' < '.join(chain)}"] if chain else []
        call = f"{self._labels[node.name]} = {node.op}({self._arguments(node)})"
        return _with_notes(f"{call}: {self._types(node)}", notes)

    def _arguments(self, node: GraphNode) -> str:
        text = self._own_symbols(_NUMBERED.sub("", _ASSERTED_NODE.sub("", node.arguments)))
        if node.op.startswith("_c10d_functional."):
            text = _GROUP.sub("group", text)
        return _REFERENCE.sub(lambda match: self._labels.get(match[1], match[1]), text)

    def _types(self, node: GraphNode) -> str:
        if node.declared is None:
            return "undeclared"
        types = ", ".join(str(each or "no tensor") for each in node.declared)
        return self._own_symbols(types or "no tensor")

    def _own_symbols(self, text: str) -> str:
        def rename(match: re.Match[str]) -> str:
            if text[: match.start()].endswith("%{"):
                return match[0]
            count = len(self._symbols)
            return self._symbols.setdefault(match[0], f"size#{count + 1}" if count else "size")

        return _SYMBOL.sub(rename, text)


def _with_notes(text: str, notes: list[str]) -> str:
    return f"{text}  | {', '.join(notes)}" if notes else text


def _kernels(
    stage: Stage, kernels: KernelMap, labels: Labels, rejected: Rejections
) -> Iterator[str]:
    def row(name: str, nodes: Sequence[str]) -> str:
        # A generated kernel's name has a counter, and tells C++ from Triton.
        is_extern = "." in name or name.startswith("aoti_torch_")
        text = f"  {name if is_extern else 'generated kernel'}: {', '.join(nodes) or 'unmapped'}"
        return _marked(text, rejected.get((stage.name, kernels.graph, name)))

    of_the_whole = rejected.get((stage.name, kernels.graph, None))
    yield _marked(f"kernels of graph {kernels.graph}", of_the_whole)
    for key, names in kernels.kernel_to_post.items():
        nodes = sorted(labels.get((kernels.graph, name), "a node of a subgraph") for name in names)
        yield row(kernel_name(key), nodes)
    mapped = set(map(kernel_name, kernels.kernel_to_post))
    yield from (row(name, ()) for name in kernels.built if name not in mapped)
