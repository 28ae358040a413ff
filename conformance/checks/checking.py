"""All checks of one trace, with each finding at the first stage that shows it."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from conformance.checks.behaviour import judge_behaviour
from conformance.checks.blame import is_inherited
from conformance.checks.completeness import judge_capture, judge_coverage
from conformance.checks.expect import applies, judge_expectation
from conformance.checks.judge import Judged, coverage, judge_nodes, node_finding
from conformance.checks.rule import Fault, TiedStage, rules_at
from conformance.checks.tying.eager_index import EagerIndex
from conformance.checks.tying.ties import Ancestor, Ties
from conformance.data.results import Coverage, Finding
from conformance.data.trace import GraphNode, Stage, Trace
from conformance.spec.case import Case
from conformance.spec.expectations import as_names
from conformance.spec.pipelines import names_stage


@dataclass(frozen=True)
class Checked:
    findings: tuple[Finding, ...]
    coverage: tuple[Coverage, ...]
    stages: tuple[Stage, ...]  # for reports: without fingerprints, and with each node's truth
    eager_ops: int
    captured_ops: int | None  # None if the pipeline makes no graphs, or its first stage raised


@dataclass(frozen=True)
class _StageResult:
    tied: TiedStage
    judged: list[Judged]
    symptoms: set[object]  # of the findings that are not about one node, ancestors' included


def check_trace(trace: Trace, case: Case) -> Checked:
    eager = EagerIndex(trace.witness)
    findings = list(judge_capture(trace, case))
    results: dict[str, _StageResult] = {}
    coverages = []
    lineage: dict[int, Ancestor] = {}
    faults: dict[int, dict[str, Fault]] = {}
    captured = None
    for stage in trace.stages:
        ancestors = tuple(results[each.name].tied for each in trace.ancestors(stage))
        ties = Ties(eager, stage, lineage)
        lineage |= ties.ancestors()
        if stage is trace.stages[0] and stage.supplies and not stage.raised:
            captured = _forward_ops(eager, eager.steps_of(ties.alignment.ops))
        tied = TiedStage(stage, eager, ties.origins, ancestors)
        judged = judge_nodes(tied)
        parent = results.get(stage.parent or "")
        inherited = parent.symptoms if parent else set()
        others = list(_other_findings(trace, case, tied, judged))
        findings += (each for each in others if _symptom(each) not in inherited)
        findings += _node_findings(judged, faults)
        faults |= {each.subject.node.id: each.faults for each in judged if each.faults}
        if stage.graphs:
            coverages.append(coverage(stage.name, judged))
            findings += judge_coverage(coverages[-1])
        results[stage.name] = _StageResult(tied, judged, inherited | set(map(_symptom, others)))
    findings += _never_checked(trace, case)
    stages = tuple(_for_report(each.tied.stage, each.judged) for each in results.values())
    blamed = tuple(_with_culprit(each, trace) for each in findings)
    ran = _forward_ops(eager, range(len(eager.steps)))
    return Checked(blamed, tuple(coverages), stages, ran, captured)


def _forward_ops(eager: EagerIndex, steps: Container[int]) -> int:
    ran = (eager.steps[op.step] for op in eager.ops if op.dispatched and op.step in steps)
    return sum(step.phase == "forward" and not step.steers for step in ran)


def _with_culprit(finding: Finding, trace: Trace) -> Finding:
    """A pass answers for its stage, and the code that raised for its error."""
    stage = next((each for each in trace.stages if each.name == finding.stage), None)
    if finding.culprit or stage is None:
        return finding
    raiser = stage.raised.culprit if stage.raised and finding.kind == "raised" else None
    return replace(finding, culprit=stage.culprit or raiser)


def _node_findings(judged: list[Judged], earlier: dict[int, dict[str, Fault]]) -> Iterator[Finding]:
    faults = ((c, fault, each.subject) for each in judged for c, fault in each.faults.items())
    return (node_finding(*each) for each in faults if not is_inherited(*each, earlier))


def _other_findings(
    trace: Trace, case: Case, tied: TiedStage, judged: list[Judged]
) -> Iterator[Finding]:
    yield from judge_behaviour(tied.stage, trace.witness)
    for rule in rules_at(tied.stage).values():
        yield from rule.judge_stage(tied) if rule.judge_stage else ()
    for expectation in case.expect:
        if applies(expectation, trace.pipeline, tied.stage):
            yield from judge_expectation(expectation, trace, tied.stage, judged)


def _symptom(finding: Finding) -> object:
    # Wrong numbers differ in their last digits from stage to stage.
    actual = repr(finding.actual) if finding.check in ("expect", "provenance") else None
    return finding.check, finding.kind, finding.message, finding.field, finding.source, actual


def _never_checked(trace: Trace, case: Case) -> Iterator[Finding]:
    """An expectation for a stage that neither ran nor was blocked by an error checks nothing."""
    for expectation in case.expect:
        for stage in trace.skipped:
            if names_stage(as_names(expectation.stage), trace.pipeline, stage):
                yield Finding(
                    "expect",
                    "unselected",
                    stage,
                    expected="the stage runs",
                    actual="it did not",
                    message=str(expectation),
                )


def _for_report(stage: Stage, judged: Iterable[Judged]) -> Stage:
    nodes = iter(judged)
    graphs = tuple(
        replace(graph, nodes=tuple(_with_truth(next(nodes)) for _ in graph.nodes))
        for graph in stage.graphs
    )
    return replace(stage, graphs=graphs, supplies=(), observations=None, stream=())


def _with_truth(judged: Judged) -> GraphNode:
    subject = judged.subject
    truth = subject.truth
    return replace(
        subject.node,
        runs=(),
        frames=subject.node.frames[-1:],
        call=truth.call if truth and truth.call >= 0 else None,
        tie=subject.origins.how if subject.node.kind == "call" else "",
        authors=subject.node.authors if judged.faults else {},
        true_frame=truth.frame if truth else None,
        faulty=tuple(judged.faults),
    )
