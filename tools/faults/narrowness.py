"""Prove that no known defect excuses another culprit's damage, even in its own cell.

Where the entry is about a node, a neighbour at the same stage is given what that node has in the
field. An error or a result has no neighbour, so there the finding itself is put down to a pass, and
a probe's to another case.
"""

import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

from msgspec.structs import replace

from conformance.baselines.defects import Defect, judge_cell
from conformance.baselines.suite import Suite, shipped_cases
from conformance.capture.lineage import descent
from conformance.capture.lineage.changes import keys_by_check
from conformance.capture.lineage.culprits import culprit_of
from conformance.data.options import Limits
from conformance.data.pipelines import PROBE
from conformance.data.results import Cell, Finding, Status
from conformance.data.trace import Author, GraphNode
from conformance.run.cell import CellRequest, current_environment, run_file
from conformance.run.runner import Runner
from tools.faults.graph_faults import claims

_TRIES = 4  # a neighbour that shares an origin with the node is not damaged by its metadata


@dataclass(frozen=True)
class _Damage:
    node_id: int
    model: str  # the name of the node whose field it gets
    check: str


def _imitate(node: Any, damage: _Damage) -> None:
    model = next(other for other in node.graph.nodes if other.name == damage.model)
    keys = keys_by_check()[damage.check]
    own = {key: value for key, value in node.meta.items() if key not in keys}
    node.meta = own | {key: value for key, value in model.meta.items() if key in keys}


def _run_damaged(damage: _Damage | None, request: CellRequest) -> Cell:
    """Run the cell with one node damaged. Its number is the order in which it is frozen."""
    freeze, numbers = descent.Descent.freeze, itertools.count(1)

    def damage_and_freeze(self: descent.Descent, node: Any, *rest: Any) -> object:
        if damage and next(numbers) == damage.node_id:
            self.review([node], None)
            _imitate(node, damage)
            self.review([node], Author("", None, culprit_of(_imitate)))
        return freeze(self, node, *rest)

    with (
        mock.patch.object(descent, "_ids", itertools.count(1)),
        mock.patch.object(descent.Descent, "freeze", damage_and_freeze),
    ):
        return run_file(shipped_cases() / f"{request.case}.py", request)


def _run(request: CellRequest, damage: _Damage | None = None) -> Cell:
    work = partial(_run_damaged, damage, request)
    return Runner("cpu", Limits()).run_work(work, request, worth_warming=True)


def _neighbours(cell: Cell, finding: Finding) -> list[GraphNode]:
    """Return the graph's sound nodes that say something else in the field, nearest first."""
    stage = next(stage for stage in cell.stages if stage.name == finding.stage)
    nodes = [node for graph, node in stage.nodes() if graph.name == finding.graph]
    at = next(index for index, node in enumerate(nodes) if node.name == finding.node)
    check = finding.check
    return [
        node
        for _, node in sorted(enumerate(nodes), key=lambda numbered: abs(numbered[0] - at))
        if node.kind == "call" and check not in node.faulty
        if claims(node, check) != claims(nodes[at], check)
    ]


def _damage_neighbours(request: CellRequest, cell: Cell, found: list[Finding]) -> Iterator[Finding]:
    """Damage one neighbour for each field that the entry explains, and yield the findings."""
    keys = keys_by_check()
    on_nodes = [finding for finding in found if finding.node and keys.get(finding.check)]
    for check in dict.fromkeys(finding.check for finding in on_nodes):
        pairs = ((f, n) for f in on_nodes if f.check == check for n in _neighbours(cell, f))
        for finding, node in itertools.islice(pairs, _TRIES):
            damaged = _run(request, _Damage(node.id, finding.node or "", check))
            place = check, finding.stage, finding.graph, node.name
            if new := [f for f in damaged.findings if (f.check, f.stage, f.graph, f.node) == place]:
                yield new[0]
                break


def _blame_elsewhere(request: CellRequest, found: list[Finding]) -> tuple[Finding, ...]:
    if request.pipeline != PROBE:
        found = [
            replace(finding, stage="pass:mine", culprit=culprit_of(_imitate)) for finding in found
        ]
    cell = Cell("another", request.pipeline, Status.FAILED, tuple(found))
    return judge_cell(cell, request.defects, request.environment, request.question).findings


def try_defect(defect: Defect, defects: tuple[Defect, ...]) -> str:
    """Try to get an entry to excuse another culprit, and say how that went."""
    request = CellRequest(defect.case, defect.pipeline, current_environment("cpu"), defects)
    cell = _run(request)
    found = [finding for finding in cell.findings if finding.known == defect.slug]
    if cell.status is Status.UNSUPPORTED:
        return f"not tried, as its case {cell.reason}"
    if not found:
        return "FAILED: its cell does not show it"
    planted = list(_damage_neighbours(request, cell, found))
    for finding in (*planted, *_blame_elsewhere(request, found)):
        if finding.known:
            return f"FAILED: {finding.known} excuses {finding.check} at {finding.stage}"
    if planted:
        return "by damage to a neighbour"
    why = (
        "no neighbour has the field"
        if any(finding.node for finding in found)
        else "it is on no node"
    )
    return f"by blaming its finding on another, as {why}"


def run_narrowness(area: str = "") -> bool:
    """Test the entries whose case is in `area`, or all, and return whether each is narrow."""
    defects, environment = Suite(shipped_cases()).defects(), current_environment("cpu")
    current = [defect for defect in defects if defect.affects(environment.torch, "cpu")]
    outcomes = {
        defect.slug: try_defect(defect, defects)
        for defect in current
        if defect.case.startswith(area)
    }
    narrow = sum(text.startswith("by ") for text in outcomes.values())
    failed = {slug: text for slug, text in outcomes.items() if text.startswith("FAILED")}
    print(f"\n{narrow} of this torch's {len(outcomes)} known defects are narrow")
    for text, count in Counter(t for slug, t in outcomes.items() if slug not in failed).items():
        print(f"  {count} {text}")
    for slug, text in failed.items():
        print(f"  {slug} {text}")
    return not failed


if __name__ == "__main__":
    raise SystemExit(not run_narrowness(*sys.argv[1:2]))
