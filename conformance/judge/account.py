"""Whether a cell checked all that it had to: its account, and the `capture` check.

The account has an item for the nodes and for the results of each stage that the cell plans to run,
and one for each pass, flow and backend that the user handed in. An item ends as checked, as exempt
for a stated reason, or as open. An open item of a stage is a finding. The user's code may still run
in another cell, so `data.results.unchecked` judges those items for the run as a whole.

`capture` also fails for a stage that raised or is empty, unless the case says that it must refuse.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from conformance.data.case import Case, Rejects
from conformance.data.claims import made_by_replace_pattern
from conformance.data.pipelines import BACKEND_PREFIX, FLOW_PREFIX, PASS_PREFIX, names_stage
from conformance.data.plain import without_addresses
from conformance.data.results import UNJUDGED, AccountItem, Coverage, Finding
from conformance.data.trace import Frame, Raised, Stage, Trace, Witness
from conformance.judge.behaviour import list_uncompared
from conformance.judge.tying.origins import SENTENCES

_MOST_UNJUDGED = 0.03  # of a stage's call nodes, apart from those that no input runs
_LEAST_TIED = 0.1  # of those that are tied or unjudged, whatever the reason
_NEVER_RAN = "never ran"
_LONGEST_MESSAGE = 2000


def make_account(trace: Trace, coverages: Mapping[str, Coverage]) -> tuple[AccountItem, ...]:
    """List what the cell had to check, and what became of each."""
    items = []
    for stage in trace.stages:
        if stage.raised:  # that is a finding, or a refusal that the case asks for
            items.append(AccountItem("stage", stage.name, "exempt", "it raised"))
            continue
        if stage.name in coverages:
            items.append(_account_for_nodes(coverages[stage.name]))
        if not trace.is_watched:
            items.append(_account_for_results(stage, trace.witness))
            items += list_uncompared(stage, trace.witness)
    if trace.is_watched:  # it plans nothing, and a graph with no later stage was used as it was
        return tuple(items) or (AccountItem("stage", trace.stages[0].name, "checked"),)
    raised = next((stage.name for stage in trace.stages if stage.raised), None)
    why = f"{raised} raised" if raised else "this model has no such stage"
    ran = {stage.name for stage in trace.stages}
    items += (
        AccountItem("stage", name, "exempt", why) for name in trace.planned if name not in ran
    )
    return (*items, *account_for_users_code(trace.pipeline, trace.planned, trace.stages, why))


def account_for_users_code(
    pipeline: str, planned: Sequence[str], stages: Sequence[Stage], why_not: str
) -> Iterator[AccountItem]:
    """Yield the items for the passes, the flow and the backend that the cell had to run."""

    def make_item(what: str, name: str, ran: bool, why: str = why_not) -> AccountItem:
        return AccountItem(what, name, "checked") if ran else AccountItem(what, name, "open", why)

    names = {stage.name for stage in stages}
    for name in planned:
        if name.startswith(PASS_PREFIX):
            yield make_item("pass", name.removeprefix(PASS_PREFIX), name in names)
    if pipeline.startswith(FLOW_PREFIX):
        yielded = any(stage.graphs and not stage.is_truth for stage in stages)
        yield make_item("flow", pipeline.removeprefix(FLOW_PREFIX), yielded)
    if pipeline.startswith(BACKEND_PREFIX):
        name = pipeline.removeprefix(BACKEND_PREFIX)
        later = [
            stage_name
            for stage_name in names
            if stage_name != "captured" and not stage_name.startswith(PASS_PREFIX)
        ]
        if stages and not stages[0].graphs and not stages[0].raised:
            yield make_item("backend", name, False, "Dynamo captured no graph for it")
        elif stages and not later and not any(stage.raised for stage in stages):
            yield make_item("backend", name, False, "`stop_after` ends the pipeline before it")
        else:
            yield make_item("backend", name, bool(later))


def report_open_items(account: Sequence[AccountItem]) -> Iterator[Finding]:
    """Yield a finding for each reason for which nodes or results are open, at its first stage."""
    reported = set()
    for item in account:
        if item.state == "open" and not item.is_users_code and item.why not in reported:
            reported.add(item.why)
            check = "outputs" if item.what == "results" else "capture"
            expected = f"{item.what} that can be checked"
            yield Finding(check, UNJUDGED, item.name, expected=expected, actual=item.why)


def _account_for_nodes(coverage: Coverage) -> AccountItem:
    """Return the item for a stage's nodes, which is open if too few of them were judged."""
    calls = coverage.tied + coverage.exempt + coverage.unjudged
    never_ran = coverage.untied.get(_NEVER_RAN, 0)
    if coverage.unjudged - never_ran > _MOST_UNJUDGED * calls:
        reasons = [
            reason for reason in coverage.untied if reason in SENTENCES and reason != _NEVER_RAN
        ]
        commonest = SENTENCES[max(reasons, key=coverage.untied.__getitem__)]
        why = (
            f"{coverage.unjudged - never_ran} of {calls} call nodes could not be checked. The "
            f"most common reason: {commonest}. Create each new node in a pass or in a step of a "
            "flow, from the node that it replaces"
        )
        return AccountItem("nodes", coverage.stage, "open", why)
    if coverage.tied < _LEAST_TIED * (coverage.tied + coverage.unjudged):
        why = (
            f"only {coverage.tied} of {calls} call nodes could be checked. Add `more_inputs` that "
            "make the others run"
        )
        return AccountItem("nodes", coverage.stage, "open", why)
    return AccountItem("nodes", coverage.stage, "checked")


def _account_for_results(stage: Stage, witness: Witness) -> AccountItem:
    """Return the item for a stage's results, which is open if eager's could show no error."""
    if stage.observations is None or stage.uncompared:
        return AccountItem(
            "results", stage.name, "exempt", stage.uncompared or "the stage is not run"
        )
    compared = (
        observation
        for observation in witness.observations
        if stage.ran_backward or observation.check != "gradients"
    )
    if blank := next((observation for observation in compared if observation.blank), None):
        name = f"gradient of {blank.name}" if blank.check == "gradients" else blank.name
        why = (
            f"in eager, {name} is all NaN or infinite, so nothing could be compared. "
            "Use weights and inputs that give finite results"
        )
        return AccountItem("results", stage.name, "open", why)
    return AccountItem("results", stage.name, "checked")


def judge_capture(trace: Trace, case: Case) -> Iterator[Finding]:
    """Yield a finding for each stage that raised, came out empty, or failed to refuse the model."""
    for stage in trace.stages:
        if stage.raised and not any(
            _excuses(rejection, trace, stage) for rejection in case.rejects
        ):
            error = without_addresses(str(stage.raised)).strip()[:_LONGEST_MESSAGE]
            yield Finding(
                "capture",
                "raised",
                stage.name,
                expected="no error",
                actual=error,
                **_locate(stage.raised.frame),
                traits=_collect_traits(trace, stage),
            )
        elif not stage.raised and (lacking := _describe_missing(trace, stage)):
            yield Finding(
                "capture",
                "empty",
                stage.name,
                expected=lacking,
                actual="none",
                culprit=stage.last_break.culprit if stage.last_break and not stage.parent else None,
                traits=_collect_traits(trace, stage),
            )
    for rejects in case.rejects:
        stages = [stage for stage in trace.stages if _covers(rejects, trace, stage)]
        if stages and not any(stage.raised for stage in stages):
            expected = f"{rejects.error_name} matching {rejects.match!r}"
            yield Finding(
                "capture", "accepted", stages[0].name, expected=expected, actual="no error"
            )


def _locate(frame: Frame | None) -> dict[str, Any]:
    return {"source": frame.text, "file": frame.file, "line": frame.line} if frame else {}


def _describe_missing(trace: Trace, stage: Stage) -> str | None:
    """Say what a stage should hold, given what came before it, and does not."""
    if not stage.supplies:  # it only has results
        return None
    parent = next(trace.ancestors(stage), None)
    if parent is None:
        steps = trace.witness.steps
        ran_ops = any(
            op.dispatched and steps[op.step].is_in_models_call for op in trace.witness.ops
        )
        return "a graph" if ran_ops and not _list_graphs_with_calls(stage) else None
    # The user's own code may have Inductor build kernels for only some of its graphs.
    is_users = trace.is_watched or trace.pipeline.startswith((BACKEND_PREFIX, FLOW_PREFIX))
    if "kernel_nodes" in stage.supplies and not is_users:
        built = {kernels.graph for kernels in stage.kernels}
        unbuilt = [name for name in _list_graphs_with_calls(parent) if name not in built]
        return f"the kernels of {', '.join(unbuilt)}" if unbuilt else None
    # A later graph may have no call left, where all that the model did has no effect.
    is_empty = not stage.graphs and not stage.kernels
    return "a graph" if is_empty and _list_graphs_with_calls(parent) else None


def _list_graphs_with_calls(stage: Stage) -> list[str]:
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


def _collect_traits(trace: Trace, stage: Stage) -> tuple[str, ...]:
    """Return what sets this model apart, so that a known defect can match more than an error."""
    nodes = [node for ancestor in trace.ancestors(stage) for _, node in ancestor.nodes()]
    replaced = ["replace-pattern"] if any(map(made_by_replace_pattern, nodes)) else []
    of_nodes = dict.fromkeys(trait for node in nodes for trait in node.traits)
    return (*trace.witness.traits, *replaced, *of_nodes)
