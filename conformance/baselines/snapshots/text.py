"""A trace as text that is the same in every folder, process and Python version.

Nothing that torch numbers gets in: nodes, symbols and subgraphs are named here, from the graph.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from operator import attrgetter

from conformance.baselines.snapshots.formats import (
    BUT,
    SAME_AS,
    add_mark,
    current_format,
    rules_added_after,
    split_mark,
    with_header,
)
from conformance.data.claims import IndexedStage
from conformance.data.ops import kernel_name, short_name
from conformance.data.trace import (
    Graph,
    GraphNode,
    KernelMap,
    Stage,
    Step,
    Trace,
    Witness,
)
from conformance.judge.checking import Checked
from conformance.judge.field import SnapshotText
from conformance.judge.fields import all_fields

_REFERENCE = re.compile(r"%\{(\w+)\}")
_SYMBOL = re.compile(r"\b(?:s|u|zf|zuf)\d+\b")
_NUMBERED = re.compile(r"(_\d+)+(?=')")
_ASSERTED_NODE = re.compile(r" on node '\w+'")
_GROUP = re.compile(r"'\w+'$")

Labels = dict[tuple[str, str], str]
# The rules that reject a row, by its stage, graph, and node or kernel.
Rejections = dict[tuple[str | None, ...], tuple[str, ...]]


def render_trace(trace: Trace, checked: Checked | None = None) -> str:
    """Return the snapshot text of a trace.

    With `checked`, each row that a rule rejects says so, whether or not the defect is known.
    """
    if trace.pipeline == "eager":  # its text is as format 1 had it, and needs no header
        return _sections({stage.name: list(_witness(trace.witness)) for stage in trace.stages})
    rejected = _rejections(checked) if checked else {}
    bodies = {stage.name: list(_stage(trace, stage, rejected)) for stage in trace.stages}
    return with_header(_sections(bodies))


def stage_text(stage: Stage) -> str:
    """Return the snapshot text of one stage that no pipeline has made, and no rule has judged."""
    return "".join(f"{row}\n" for row in _stage(Trace("", Witness(), (stage,)), stage, {}))


def _sections(bodies: dict[str, list[str]]) -> str:
    """Join the stages' rows under their titles. A stage like an earlier one refers to that."""
    sections = []
    first: dict[tuple[str, ...], str] = {}
    for name, body in bodies.items():
        same = first.setdefault(tuple(split_mark(row)[0] for row in body), name)
        if body and same != name:
            other = Counter(body) - Counter(bodies[same])
            lines = [SAME_AS + same, *(BUT + row.strip() for row in other.elements())]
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
    for finding in checked.findings:
        if finding.stage in with_kernels and finding.check in all_fields():
            row = finding.stage, finding.graph, finding.op
            rejected[row] = tuple({*rejected.get(row, ()), finding.check})
    unmarked = rules_added_after(current_format())
    return {row: tuple(set(rules) - unmarked) for row, rules in rejected.items()}


@cache
def _texts(*, in_heading: bool) -> list[SnapshotText]:
    texts = filter(None, (field.snapshot for field in all_fields().values()))
    return sorted(
        (text for text in texts if text.in_heading == in_heading), key=attrgetter("position")
    )


def _words(node: GraphNode, stage: IndexedStage, *, in_heading: bool) -> str:
    """Return what the fields say of a node, for the heading above its row or for the row."""
    texts = _texts(in_heading=in_heading)
    return ", ".join(words for text in texts for words in text.words(node, stage))


def _heading(step: Step) -> str:
    """Return the heading of an eager step, as a node with the right metadata would have it."""
    node = GraphNode(
        "", "call", "", frames=step.frames, modules=step.modules, annotation=step.annotation
    )
    return _words(node, IndexedStage(Stage("")), in_heading=True)


def _grouped(rows: Iterator[tuple[str | None, str]]) -> Iterator[str]:
    """Yield rows under their headings, and repeat a heading only when it changes."""
    current = None
    for context, row in rows:
        if context is not None and context != current:
            yield f"  {context}"
        current = context
        yield f"  {row}" if context is None else f"    {row}"


def _witness(witness: Witness) -> Iterator[str]:
    """Yield the rows of the eager run: its ops, and then its results."""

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
            yield _heading(step), row

    yield "ops"
    yield from _grouped(rows())
    for check in ("outputs", "gradients", "mutations"):
        seen = [
            observation
            for observation in witness.observations
            if observation.check == check and not observation.detail
        ]
        seen = [observation for observation in seen if observation.changed or check != "mutations"]
        yield from [check] if seen else []
        yield from (f"  {observation.name}: {observation.form}" for observation in seen)


def _stage(trace: Trace, stage: Stage, rejected: Rejections) -> Iterator[str]:
    if stage.raised:
        yield f"raises {stage.raised.types[0]}"  # its message holds paths and generated names
    indexed = IndexedStage(stage)
    for graph in stage.graphs:
        yield f"graph {graph.name}" + (f", in {' > '.join(graph.within)}" if graph.within else "")
        yield from _grouped(_GraphText(indexed, graph).rows(rejected))
    for kernels in stage.kernels:
        yield from _kernels(stage, kernels, node_labels(next(trace.ancestors(stage))), rejected)


def node_labels(stage: Stage) -> Labels:
    """Name each node after its op: `mul`, `mul#2`, and so on.

    They are numbered per op, so that a new node renames few others.
    """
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
    """Writes the rows of one graph, with our own names for its nodes and symbols."""

    def __init__(self, indexed: IndexedStage, graph: Graph) -> None:
        self._stage = indexed.stage.name
        self._graph = graph
        labels = node_labels(Stage(self._stage, graphs=(graph,)))
        self._labels = {name: label for (_, name), label in labels.items()}
        self._indexed = indexed
        self._symbols: dict[str, str] = {}

    def rows(self, rejected: Rejections) -> Iterator[tuple[str | None, str]]:
        for node in self._graph.nodes:
            context, row = self._row(node)
            yield context, add_mark(row, rejected.get((self._stage, self._graph.name, node.name)))

    def _row(self, node: GraphNode) -> tuple[str | None, str]:
        """Return a node's heading, if it is a call, and its row."""
        label, heading = self._labels[node.name], None
        if node.kind == "call":
            heading = _words(node, self._indexed, in_heading=True)
            row = f"{label} = {node.op}({self._arguments(node)}): {self._types(node)}"
        elif node.kind == "output":
            row = f"return {self._arguments(node)}"
        elif node.subgraphs:
            return None, f"{label} = {node.subgraphs[0]}"
        else:
            row = f"{label}: {self._types(node)}"
        notes = _words(node, self._indexed, in_heading=False)
        return heading, f"{row}  | {notes}" if notes else row

    def _arguments(self, node: GraphNode) -> str:
        text = self._own_symbols(_NUMBERED.sub("", _ASSERTED_NODE.sub("", node.arguments)))
        if node.op.startswith("_c10d_functional."):
            text = _GROUP.sub("group", text)
        return _REFERENCE.sub(lambda match: self._labels.get(match[1], match[1]), text)

    def _types(self, node: GraphNode) -> str:
        if node.val is None:
            return "undeclared"
        types = ", ".join(str(value_type or "no tensor") for value_type in node.val)
        return self._own_symbols(types or "no tensor")

    def _own_symbols(self, text: str) -> str:
        """Rename symbols such as `s77` to `size`, `size#2` and so on, in order of appearance."""

        def rename(match: re.Match[str]) -> str:
            if text[: match.start()].endswith("%{"):
                return match[0]
            count = len(self._symbols)
            return self._symbols.setdefault(match[0], f"size#{count + 1}" if count else "size")

        return _SYMBOL.sub(rename, text)


def _kernels(
    stage: Stage, kernels: KernelMap, labels: Labels, rejected: Rejections
) -> Iterator[str]:
    """Yield a row for each kernel of a graph, with the nodes that it maps to."""

    def row(name: str, nodes: Sequence[str]) -> str:
        # A generated kernel's name has a counter, and tells C++ from Triton.
        is_extern = "." in name or name.startswith("aoti_torch_")
        text = f"  {name if is_extern else 'generated kernel'}: {', '.join(nodes) or 'unmapped'}"
        of_fallback = rejected.get((stage.name, kernels.graph, name.removeprefix("torch.ops.")))
        return add_mark(text, rejected.get((stage.name, kernels.graph, name)) or of_fallback)

    of_the_whole = rejected.get((stage.name, kernels.graph, None))
    yield add_mark(f"kernels of graph {kernels.graph}", of_the_whole)
    for key, names in kernels.kernel_to_post.items():
        nodes = sorted(labels.get((kernels.graph, name), "a node of a subgraph") for name in names)
        yield row(kernel_name(key), nodes)
    mapped = set(map(kernel_name, kernels.kernel_to_post))
    yield from (row(name, ()) for name in kernels.built if name not in mapped)
