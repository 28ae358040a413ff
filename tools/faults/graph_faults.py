"""Plant each fault in every node of a graph, by a pass, and count the nodes that are caught.

Ties never depend on metadata, so each node is judged on its own however many are damaged.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from conformance import Case
from conformance.baselines.suite import Suite, shipped_cases
from conformance.data.options import Limits
from conformance.data.results import Cell
from conformance.data.trace import GraphNode, Stage
from conformance.report.tables import Table
from conformance.report.terminal import make_console, print_table
from conformance.run.cell import CellRequest, current_environment, run_cell
from conformance.run.loading import load_case
from conformance.run.runner import Runner
from tools.faults import fault_models as models
from tools.faults.planting import FAULTS, Planted

REQUIRED = {
    "drop": 1.0,
    "alter": 1.0,
    "leak": 1.0,
    "swap with a random node": 1.0,
    "swap with a neighbour": 0.99,
}
_STAGES = (("export_strict", "decomposed"), ("aot_joint", "joint"))
_SHIPPED = ("annotations/linear_backward", "sources/repeated_op_pairing")


@dataclass(frozen=True)
class Target:
    name: str
    model: Callable[[], Any]
    inputs: Callable[[], Any]
    pipeline: str
    stage: str


TARGETS = (
    Target("transformer", partial(models.Transformer, 3), models.tokens, *_STAGES[0]),
    Target("transformer", partial(models.Transformer, 3), models.tokens, *_STAGES[1]),
    *(
        Target("convolutional, recurrent", models.ConvolutionalRecurrent, models.images, *place)
        for place in _STAGES
    ),
    *(
        Target(name, model, models.tokens, *place)
        for name, model in (
            ("zero-initialised", models.zero_initialised),
            ("bfloat16", models.in_bfloat16),
            ("branches times 1e-6", models.with_faint_branches),
        )
        for place in _STAGES
    ),
)


def _make_passes() -> Iterator[Callable[[Any], None]]:
    """Yield a pass for each fault, and between two of them a pass that restores the metadata."""
    true: dict[Any, dict[str, Any]] = {}

    def plant(index: int, module: Any) -> None:
        if not true:
            true.update({n: n.meta for n in module.graph.nodes if n.op == "call_function"})
        rng = random.Random(index)
        for node, meta in true.items():
            node.meta = (FAULTS[index].damage(node, true, rng) or meta) | {"planted": index}

    def restore(_module: Any) -> None:
        for node, meta in true.items():
            node.meta = meta

    for index in range(len(FAULTS)):
        if index:
            yield _rename(f"restore_{index}", restore)
        yield _rename(f"fault_{index}", partial(plant, index))


def _rename(name: str, function: Callable[[Any], None]) -> Callable[[Any], None]:
    def run(module: Any) -> None:
        function(module)

    run.__name__ = name
    return run


def run_target(target: Target) -> Cell:
    case = Case(
        target.model,
        target.inputs,
        pipelines=[target.pipeline],
        stop_after=[target.stage],
        passes={target.stage: list(_make_passes())},
    )
    defects = Suite(shipped_cases()).defects()
    request = CellRequest(target.name, target.pipeline, current_environment("cpu"), defects)
    cell = Runner("cpu", Limits(900)).run_work(partial(run_cell, lambda: case, request), request)
    if cell.reason:
        raise SystemExit(f"{target.name} at {target.stage}: {cell.reason}")
    return cell


def claims(node: GraphNode, check: str | None) -> object:
    """Return what the node says in one check's field, or with no check, where it came from."""
    return {
        None: (node.frame, node.annotation, node.module_calls, node.function, node.partitioner_tag),
        "annotations": node.annotation,
        "stack_trace": None if node.accumulates else node.frame,
        "module_stack": (node.module_calls, node.names_root),
        "source_fn": node.function,
        "autograd_pairing": node.partitioner_tag and (node.partitioner_tag, node.seq_nr),
        "provenance": node.from_node,
        "checkpoint_marks": (node.recompute, node.marked_backward),
        "value_meta": node.val if any(node.val or ()) else None,
        "symbolic_sizes": node.val if any(node.val or ()) else None,
        "original_aten": node.original_aten,
        "provenance_sources": node.from_node,
        "checkpoint_policy": node.recompute,
    }.get(check, node.name)  # a `val` and what goes with it are each node's own


def outcomes(cell: Cell, stage: str) -> Iterator[tuple[Planted, GraphNode, GraphNode, bool]]:
    """Yield each node that a fault changed, before and after, and whether it was caught."""
    stages: dict[str, Stage] = {recorded.name: recorded for recorded in cell.stages}
    caught = defaultdict(set)
    for finding in cell.unexplained:
        caught[finding.stage, finding.node].add(finding.check)
    for index, fault in enumerate(FAULTS):
        name, check = f"pass:fault_{index}", next(iter(fault.checks), None)
        pairs = zip(stages[stage].nodes(), stages[name].nodes(), strict=True)
        for (_, before), (_, after) in pairs:
            if not before.faulty and claims(before, check) != claims(after, check):
                checks = caught[name, after.name]
                yield fault, before, after, check in checks if check else bool(checks)


def run_graph_faults() -> bool:
    rows, enough = [], True
    for target in TARGETS:
        cell = run_target(target)
        counts: Counter[tuple[str, bool]] = Counter(
            (fault.family, found) for fault, _, _, found in outcomes(cell, target.stage)
        )
        coverage = next(counted for counted in cell.coverage if counted.stage == target.stage)
        calls = coverage.tied + coverage.exempt + coverage.unjudged
        false_alarms = sum("fault_" not in (finding.stage or "") for finding in cell.unexplained)
        row = [target.name, target.stage, str(calls), str(false_alarms)]
        enough &= not false_alarms
        for family, required in REQUIRED.items():
            found, planted = counts[family, True], counts[family, True] + counts[family, False]
            reached = planted > 0 and found >= required * planted
            row.append(
                f"{found}/{planted} ({found / (planted or 1):.1%})" + " TOO FEW" * (not reached)
            )
            enough &= reached
        rows.append(row)
    header = ["model", "stage", "call nodes", "false alarms", *REQUIRED]
    print_table(make_console(), Table("Faults planted in graphs, and caught", header, rows))
    return enough


def _caught_in(name: str) -> set[Planted]:
    case = load_case(shipped_cases() / f"{name}.py", "cpu")
    assert isinstance(case, Case)
    cell = run_target(Target(name, case.model, case.inputs, "aot_joint", "joint"))
    return {fault for fault, _, _, found in outcomes(cell, "joint") if found}


def run_on_shipped_cases() -> bool:
    """Plant each fault in shipped cases, and return whether those alone catch them all."""
    caught = set().union(*map(_caught_in, _SHIPPED))
    print(f"\n{len(caught)} of {len(FAULTS)} faults in graphs caught in the shipped cases")
    for fault in FAULTS:
        if fault not in caught:
            print(f"  MISSED {fault.family}: {fault.name}")
    return len(caught) == len(FAULTS)
