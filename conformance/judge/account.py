"""A cell's account: what it had to check, and whether each of those things was checked.

A cell owes the nodes and the results of each stage that it plans to run, and a run of each pass,
flow and backend that the user handed in. Each debt ends as checked, as exempt for a stated reason,
or as open. An open debt of a stage is a finding. One for the user's code may be paid by another
cell, so `data.results.unchecked` judges those for the run as a whole.
"""

from collections.abc import Iterator, Mapping, Sequence

from conformance.data.pipelines import BACKEND_PREFIX, FLOW_PREFIX, PASS_PREFIX
from conformance.data.results import UNJUDGED, Coverage, Debt, Finding
from conformance.data.trace import Stage, Trace, Witness
from conformance.judge.tying.origins import SENTENCES

_MOST_UNJUDGED = 0.03  # of a stage's call nodes, apart from those that no input runs
_LEAST_TIED = 0.1  # of those that are tied or unjudged, whatever the reason
_NEVER_RAN = "never ran"


def account_of(trace: Trace, coverages: Mapping[str, Coverage]) -> tuple[Debt, ...]:
    """List what the cell had to check, and what became of each."""
    debts = []
    for stage in trace.stages:
        if stage.raised:  # that is a finding, or a refusal that the case asks for
            debts.append(Debt("stage", stage.name, "exempt", "it raised"))
            continue
        if stage.name in coverages:
            debts.append(_nodes(coverages[stage.name]))
        if not trace.is_watched:
            debts.append(_results(stage, trace.witness))
    raised = next((each.name for each in trace.stages if each.raised), None)
    why = f"{raised} raised" if raised else "this model has no such stage"
    ran = {each.name for each in trace.stages}
    debts += (Debt("stage", name, "exempt", why) for name in trace.planned if name not in ran)
    return (*debts, *users_code(trace.pipeline, trace.planned, trace.stages, why))


def users_code(
    pipeline: str, planned: Sequence[str], stages: Sequence[Stage], why_not: str
) -> Iterator[Debt]:
    """Yield the debts for the passes, the flow and the backend that the cell had to run."""

    def debt(what: str, name: str, ran: bool, why: str = why_not) -> Debt:
        return Debt(what, name, "checked") if ran else Debt(what, name, "open", why)

    names = {each.name for each in stages}
    for name in planned:
        if name.startswith(PASS_PREFIX):
            yield debt("pass", name.removeprefix(PASS_PREFIX), name in names)
    if pipeline.startswith(FLOW_PREFIX):
        yielded = any(each.graphs and not each.is_truth for each in stages)
        yield debt("flow", pipeline.removeprefix(FLOW_PREFIX), yielded)
    if pipeline.startswith(BACKEND_PREFIX):
        name = pipeline.removeprefix(BACKEND_PREFIX)
        later = [each for each in names if each != "captured" and not each.startswith(PASS_PREFIX)]
        if stages and not stages[0].graphs and not stages[0].raised:
            yield debt("backend", name, False, "Dynamo captured no graph for it")
        elif stages and not later and not any(each.raised for each in stages):
            yield debt("backend", name, False, "`stop_after` ends the pipeline before it")
        else:
            yield debt("backend", name, bool(later))


def open_findings(account: Sequence[Debt]) -> Iterator[Finding]:
    """Yield a finding for each reason for which nodes or results are open, at its first stage."""
    reported = set()
    for debt in account:
        if debt.state == "open" and not debt.is_users_code and debt.why not in reported:
            reported.add(debt.why)
            check = "outputs" if debt.what == "results" else "capture"
            expected = f"{debt.what} that can be judged"
            yield Finding(check, UNJUDGED, debt.name, expected=expected, actual=debt.why)


def _nodes(coverage: Coverage) -> Debt:
    """Return the debt for a stage's nodes, which is open if too few of them were judged."""
    calls = coverage.tied + coverage.exempt + coverage.unjudged
    never_ran = coverage.untied.get(_NEVER_RAN, 0)
    if coverage.unjudged - never_ran > _MOST_UNJUDGED * calls:
        reasons = [each for each in coverage.untied if each in SENTENCES and each != _NEVER_RAN]
        commonest = SENTENCES[max(reasons, key=coverage.untied.__getitem__)]
        why = (
            f"{coverage.unjudged - never_ran} of {calls} call nodes are unjudged: {commonest}. "
            "Make each new node from the one that it replaces, in a pass or a step of a flow"
        )
        return Debt("nodes", coverage.stage, "open", why)
    if coverage.tied < _LEAST_TIED * (coverage.tied + coverage.unjudged):
        why = (
            f"only {coverage.tied} of {calls} call nodes are judged. "
            "Add `more_inputs` that make the others run"
        )
        return Debt("nodes", coverage.stage, "open", why)
    return Debt("nodes", coverage.stage, "checked")


def _results(stage: Stage, witness: Witness) -> Debt:
    """Return the debt for a stage's results, which is open if eager's could show no error."""
    if stage.observations is None or stage.uncompared:
        return Debt("results", stage.name, "exempt", stage.uncompared or "the stage is not run")
    compared = (e for e in witness.observations if stage.ran_backward or e.check != "gradients")
    if blank := next((each for each in compared if each.blank), None):
        name = f"gradient of {blank.name}" if blank.check == "gradients" else blank.name
        why = (
            f"in eager, {name} is all NaN or infinite, so nothing could be compared. "
            "Use weights and inputs that give finite results"
        )
        return Debt("results", stage.name, "open", why)
    return Debt("results", stage.name, "checked")
