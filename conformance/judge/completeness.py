"""`capture`: a stage raised or captured nothing, unless the case says that it must refuse."""

import re
from collections.abc import Iterator
from typing import Any

from conformance.data.case import Case, Rejects
from conformance.data.claims import made_by_replace_pattern
from conformance.data.pipelines import names_stage
from conformance.data.plain import without_addresses
from conformance.data.results import Finding
from conformance.data.trace import Frame, Raised, Stage, Trace

_LONGEST_MESSAGE = 2000


def judge_capture(trace: Trace, case: Case) -> Iterator[Finding]:
    """Yield a finding for each stage that raised, came out empty, or failed to refuse the model."""
    for stage in trace.stages:
        if stage.raised and not any(_excuses(each, trace, stage) for each in case.rejects):
            error = without_addresses(str(stage.raised)).strip()[:_LONGEST_MESSAGE]
            yield Finding(
                "capture",
                "raised",
                stage.name,
                expected="no error",
                actual=error,
                **_place(stage.raised.frame),
                traits=_traits(trace, stage),
            )
        elif not stage.raised and (lacking := _lacking(trace, stage)):
            yield Finding(
                "capture",
                "empty",
                stage.name,
                expected=lacking,
                actual="none",
                culprit=stage.last_break.culprit if stage.last_break and not stage.parent else None,
                traits=_traits(trace, stage),
            )
    for rejects in case.rejects:
        stages = [stage for stage in trace.stages if _covers(rejects, trace, stage)]
        if stages and not any(stage.raised for stage in stages):
            expected = f"{rejects.error_name} matching {rejects.match!r}"
            yield Finding(
                "capture", "accepted", stages[0].name, expected=expected, actual="no error"
            )


def _place(frame: Frame | None) -> dict[str, Any]:
    return {"source": frame.text, "file": frame.file, "line": frame.line} if frame else {}


def _lacking(trace: Trace, stage: Stage) -> str | None:
    """Say what a stage should hold, given what came before it, and does not."""
    if not stage.supplies:  # it only has results
        return None
    parent = next(trace.ancestors(stage), None)
    if parent is None:
        steps = trace.witness.steps
        ran_ops = any(
            op.dispatched and steps[op.step].is_in_models_call for op in trace.witness.ops
        )
        return "a graph" if ran_ops and not _graphs_with_calls(stage) else None
    if stage.name == "kernels" and trace.pipeline in ("inductor", "aot_inductor"):
        built = {each.graph for each in stage.kernels}
        unbuilt = [name for name in _graphs_with_calls(parent) if name not in built]
        return f"the kernels of {', '.join(unbuilt)}" if unbuilt else None
    # A later graph may have no call left, where all that the model did has no effect.
    is_empty = not stage.graphs and not stage.kernels
    return "a graph" if is_empty and _graphs_with_calls(parent) else None


def _graphs_with_calls(stage: Stage) -> list[str]:
    calling = (graph for graph in stage.graphs if any(n.kind == "call" for n in graph.nodes))
    return [graph.name for graph in calling if not graph.within]


def _covers(rejects: Rejects, trace: Trace, stage: Stage) -> bool:
    pipeline = trace.pipeline
    return rejects.where == pipeline or names_stage([rejects.where], pipeline, stage.name)


def _excuses(rejects: Rejects, trace: Trace, stage: Stage) -> bool:
    raised: Raised | None = stage.raised
    return (
        raised is not None
        and _covers(rejects, trace, stage)
        and rejects.error_name in raised.types
        and re.search(rejects.match, raised.message) is not None
    )


def _traits(trace: Trace, stage: Stage) -> tuple[str, ...]:
    """Return what sets this model apart, so that a known defect can match more than an error."""
    nodes = [node for each in trace.ancestors(stage) for _, node in each.nodes()]
    replaced = ["replace-pattern"] if any(map(made_by_replace_pattern, nodes)) else []
    of_nodes = dict.fromkeys(each for node in nodes for each in node.traits)
    return (*trace.witness.traits, *replaced, *of_nodes)
