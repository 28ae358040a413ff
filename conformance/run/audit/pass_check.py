"""The function `check_pass`, which judges one pass in the caller's process."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import fx
from torch.export import ExportedProgram

from conformance.baselines.accepted import defects_with
from conformance.baselines.defects import judge_cell
from conformance.capture.following import Follower
from conformance.capture.lineage.culprits import as_users, culprit_of, users_line
from conformance.capture.lineage.observer import Observer, observing
from conformance.capture.nested_graphs import find_graph
from conformance.capture.passes import call_pass
from conformance.capture.plan import pass_stage
from conformance.capture.program import Program
from conformance.capture.recorder import read_traced_files
from conformance.data.errors import InputError
from conformance.data.pipelines import CHECK_PASS
from conformance.data.results import REPORT_FORMAT, Cell, Report, Status
from conformance.data.trace import Stage, Trace, Witness
from conformance.judge.uses import join_uses
from conformance.report.wording import shorten_paths
from conformance.run.audit.api import Audit, AuditError
from conformance.run.audit.criteria import Criteria
from conformance.run.cell import current_environment, device_of, judge_claims


def check_pass(
    pass_: Callable[..., Any],
    module: Any,
    *,
    check: bool = True,
    strict: bool = False,
    only: Sequence[str] = (),
    boundary: Sequence[str] = (),
    known: str | Path | None = None,
    accept: bool = False,
) -> Audit:
    """Call `pass_(module)` once, and judge the result against what `module` claimed before.

    `module` is a GraphModule, an ExportedProgram or a module's Graph. The pass gets the Graph, as
    Inductor's passes do, if its parameter is annotated as one, or has no annotation and is called
    `graph`. Nothing is run, so wrong numbers are not seen.

    Raises AuditError unless the result is `ok` or `check` is false, and InputError for bad input.
    """
    __tracebackhide__ = True  # pytest shows the findings, and not this function
    criteria = Criteria(strict, only, Path(known) if known else None, accept, boundary)
    graph = find_graph(module)
    if not callable(pass_) or graph is None or graph.owning_module is None:
        raise InputError(
            "check_pass takes a pass, and a GraphModule or an ExportedProgram to call it on, "
            f"not {type(pass_).__name__} and {type(module).__name__}"
        )
    with observing() as observer:
        stages = _PassFollower(observer).record(pass_, module)
    trace = Trace(CHECK_PASS, Witness(), tuple(stages), is_watched=True)
    name, environment = shorten_paths(str(users_line())), current_environment(device_of(trace))
    if stages[1:]:
        cell = judge_claims(name, trace, read_traced_files(stages[0]), criteria.question)
        cell = judge_cell(cell, defects_with(criteria.known), environment, criteria.question)
    else:
        cell = Cell(name, CHECK_PASS, Status.ERROR, reason=f"{pass_stage(pass_)} changed nothing")
    report = Report(REPORT_FORMAT, environment, (cell,), watched=True)
    criteria.require_fields(report)
    result = Audit(criteria.complete(report))
    if check and not result.ok:
        raise AuditError(result)
    return result


class _PassFollower(Follower):
    """Freezes a graph before and after a pass."""

    def __init__(self, observer: Observer) -> None:
        super().__init__(observer)
        self._uses: list[Stage] = []

    def start_cell(self, pipeline: str, module: Any) -> str:
        return pipeline

    def add_use(self, cell: str, use: Stage, program: Program) -> None:
        self._uses.append(use)

    def record(self, pass_: Callable[..., Any], given: Any) -> list[Stage]:
        """Return the first stage, and one for the pass if it changed anything."""
        module = find_graph(given).owning_module
        try:
            ancestry = self.start(
                given if isinstance(given, ExportedProgram) else module, CHECK_PASS
            )
            result = call_pass(pass_, module.graph if _takes_graph(pass_) else given)
            result = result if isinstance(result, ExportedProgram) else _module_with(result, module)
            if ancestry and self.has_changed(find_graph(result).owning_module):
                use = Stage(pass_stage(pass_), culprit=as_users(culprit_of(pass_)))
                self.add(result, use, ancestry)
        finally:
            self.close()
        return join_uses(self._uses)


def _module_with(result: Any, module: Any) -> Any:
    """Return the module of a pass's result. A graph that has none gets the given one's weights."""
    graph = find_graph(result)
    return graph.owning_module or fx.GraphModule(module, graph)


def _takes_graph(pass_: Callable[..., Any]) -> bool:
    """Whether its first parameter is annotated as a Graph, or else is called `graph`."""
    first = next(iter(inspect.signature(pass_).parameters.values()), None)
    if first is None or first.annotation is first.empty:
        return first is not None and first.name == "graph"
    return str(getattr(first.annotation, "__name__", first.annotation)).split(".")[-1] == "Graph"
