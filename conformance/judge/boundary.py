"""`boundary`: no node or kernel does the work of calls with different values of an annotation.

A split by that annotation could put such a node on neither side. A node that a pass has only put
between two others, such as a cast, does the work of no call.
"""

from collections.abc import Iterator, Sequence

from conformance.data.plain import json_value
from conformance.data.results import Finding
from conformance.data.trace import GraphNode, KernelMap
from conformance.judge.findings import make_node_finding
from conformance.judge.nodes import Judged
from conformance.judge.rule import Fault, Subject, at_line_of
from conformance.judge.tying.tied_stage import TiedStage

BOUNDARY = "boundary"
_CROSSED = "crossed"

Values = frozenset[str]


class Boundary:
    """Follows the values of one key of `custom`. It must be given the stages in order."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._values: dict[int, Values] = {}  # by node id: those of the calls whose work it does

    def judge(self, tied: TiedStage, judged: Sequence[Judged]) -> Iterator[Finding]:
        """Yield a finding for each node or kernel that is the first to join several values."""
        for subject in (judgement.subject for judgement in judged):
            node = subject.node
            inherited = [self._values.get(number, Values()) for number in _list_worked_for(node)]
            values = self._values[node.id] = self._find_values(subject, inherited)
            if _joins(values, inherited):
                fault = Fault(_CROSSED, self._expected, _list_values(values))
                yield make_node_finding(BOUNDARY, fault, subject, message=self._key)
        for kernels in tied.stage.kernels:
            yield from self._judge_kernels(tied, kernels)

    @property
    def _expected(self) -> str:
        return f"one value of {self._key}"

    def _find_values(self, subject: Subject, inherited: list[Values]) -> Values:
        node, values = subject.node, Values().union(*inherited)
        if node.kind != "call" or len(values) > 1:
            return values if node.kind == "call" else Values()
        # The model's own keys come from eager. Those of a pass are known only by what nodes claim.
        if self._key not in subject.tied.eager.annotation_keys:
            own = node.annotation.get(self._key)
        else:
            own = subject.truth.annotation.get(self._key) if subject.truth else None
            own = None if subject.tied.ancestors and (inherited or node.parents) else own
        return Values([own]) if own is not None and not _is_inserted(node) else values

    def _judge_kernels(self, tied: TiedStage, kernels: KernelMap) -> Iterator[Finding]:
        lowered = tied.ancestors[0].by_key
        for launch in kernels.launches:
            places = (lowered.get((kernels.graph, place[0])) for place in launch.computes)
            nodes = [node for node in places if node]
            parts = [self._values.get(node.id, Values()) for node in nodes]
            if _joins(values := Values().union(*parts), parts):
                finding = Finding(
                    BOUNDARY,
                    _CROSSED,
                    tied.stage.name,
                    op=launch.kernel,
                    expected=self._expected,
                    actual=_list_values(values),
                    message=self._key,
                    graph=kernels.graph,
                )
                yield at_line_of(finding, nodes)


def _list_worked_for(node: GraphNode) -> list[int]:
    """List the parents whose work the node does. Gradient accumulation does no call's."""
    parents = (parent for parent in node.parents if parent.phase != "accumulation")
    return [parent.id for parent in parents if parent.id not in node.beside]


def _is_inserted(node: GraphNode) -> bool:
    return bool(node.beside) and not _list_worked_for(node)


def _joins(values: Values, parts: list[Values]) -> bool:
    return len(values) > 1 and values not in parts


def _list_values(values: Values) -> list[object]:
    return [json_value(text) for text in sorted(values)]
