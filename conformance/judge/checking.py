"""All checks of one trace, with each finding at the first stage that shows it."""

import dataclasses
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from conformance.data.case import Case, as_names
from conformance.data.pipelines import names_stage
from conformance.data.results import AccountItem, Coverage, Finding
from conformance.data.trace import GraphNode, Stage, Trace, Witness
from conformance.judge.account import judge_capture, make_account, report_open_items
from conformance.judge.behaviour import judge_behaviour
from conformance.judge.boundary import Boundary
from conformance.judge.census import judge_census, judge_own_keys
from conformance.judge.expect import applies, judge_expectation, select_for_device
from conformance.judge.fields import added_fields, rules_at
from conformance.judge.findings import Blame, list_repeat_traits
from conformance.judge.nodes import (
    GainedFields,
    Judged,
    count_coverage,
    judge_nodes,
    list_right_by_origin,
)
from conformance.judge.tying.claimed import add_claims
from conformance.judge.tying.eager_index import EagerIndex
from conformance.judge.tying.tied_stage import TiedStage
from conformance.judge.tying.ties import Ancestor, Ties


@dataclass(frozen=True)
class Checked:
    """All that the checks say about one trace."""

    findings: tuple[Finding, ...]
    coverage: tuple[Coverage, ...]
    stages: tuple[Stage, ...]  # for reports: without fingerprints, and with each node's truth
    eager_ops: int
    captured_ops: int | None  # None if the pipeline makes no graphs, or its first stage raised
    account: tuple[AccountItem, ...]
    witness: Witness  # the truth, which is made of claims where there is no eager run


@dataclass(frozen=True)
class _StageResult:
    tied: TiedStage
    judged: list[Judged]
    symptoms: set[object]  # of the findings that are not about one node, ancestors' included


def check_trace(
    trace: Trace, case: Case, boundary: Sequence[str] = (), *, every_origin: bool = False
) -> Checked:
    """Tie every stage to eager, and apply the rules, the case's expectations and the account.

    With `every_origin`, each faulty node gets its `right_by_origin`.
    """
    case = dataclasses.replace(case, expect=select_for_device(case.expect, trace.witness))
    ran = _count_forward_ops(trace.witness, range(len(trace.witness.steps)))
    checker = _Checker(trace, case, boundary)
    for stage in trace.stages:
        checker.check(stage)
    account = make_account(trace, {covered.stage: covered for covered in checker.coverages})
    findings = (
        *judge_capture(trace, case),
        *checker.findings,
        *_judge_skipped_stages(trace, case),
        *judge_census(trace),
        *report_open_items(account),
    )
    stages = tuple(
        _strip_for_report(result.tied.stage, result.judged, every_origin)
        for result in checker.results.values()
    )
    blamed = tuple(_add_circumstances(finding, trace) for finding in findings)
    coverages = tuple(checker.coverages)
    return Checked(blamed, coverages, stages, ran, checker.captured_ops, account, checker.witness)


class _Checker:
    """Checks the stages of a trace in order, and collects the findings."""

    def __init__(self, trace: Trace, case: Case, boundary: Sequence[str]) -> None:
        self._trace = trace
        self._case = case
        self.witness, self._lineage = _complete_witness(trace)
        self._eager = EagerIndex(self.witness)
        self._blame = Blame()
        self._boundaries = list(map(Boundary, boundary))
        self._gained = GainedFields()
        self._aligned: set[int] = set()  # of eager's ops, those that some node runs
        self.findings: list[Finding] = []
        self.coverages: list[Coverage] = []
        self.results: dict[str, _StageResult] = {}
        self.captured_ops: int | None = None

    def check(self, stage: Stage) -> None:
        parent = self.results.get(stage.parent or "")
        ancestors = (parent.tied, *parent.tied.ancestors) if parent else ()
        inner_captures = tuple(self._tie(capture, ancestors) for capture in stage.inner_captures)
        for inner in inner_captures:
            self._blame.hold_back(judged := judge_nodes(inner))
            self._judge_boundaries(inner, judged)
        tied = self._tie(stage, (*ancestors, *inner_captures))
        if not self.results and stage.supplies and not (stage.raised or stage.is_truth):
            steps = self._eager.steps_of(self._aligned)
            self.captured_ops = _count_forward_ops(self._trace.witness, steps)
        if stage.is_truth and self._trace.is_watched:
            self._take_for_true(tied)
            return
        judged = self._gained.add_outcomes(judge_nodes(tied))
        inherited = parent.symptoms if parent else set()
        others = list(_judge_whole_stage(self._trace, self._case, tied, judged))
        self.findings += (
            finding for finding in others if _identify_symptom(finding) not in inherited
        )
        self.findings += (*self._blame.findings(judged), *judge_own_keys(judged))
        self._judge_boundaries(tied, judged)
        if stage.graphs:
            self.coverages.append(count_coverage(stage.name, judged))
        symptoms = inherited | set(map(_identify_symptom, others))
        self.results[stage.name] = _StageResult(self._with_claims(tied), judged, symptoms)

    def _judge_boundaries(self, tied: TiedStage, judged: list[Judged]) -> None:
        for boundary in self._boundaries:
            self.findings += boundary.judge(tied, judged)

    def _with_claims(self, tied: TiedStage) -> TiedStage:
        """Tie a first stage's nodes that never ran to their own claims, for their descendants."""
        if tied.ancestors:
            return tied
        origins = {key: self._lineage[tied.by_key[key].id].origins for key in tied.origins}
        return dataclasses.replace(tied, origins=origins)

    def _take_for_true(self, tied: TiedStage) -> None:
        """Note what a watched first graph lacks, so that no later stage is blamed for it."""
        judged = judge_nodes(dataclasses.replace(tied, stage=replace(tied.stage, is_truth=False)))
        findings = self._blame.findings(self._gained.add_outcomes(judged))
        # Only of its annotations do we know more than it claims: those open around its call.
        self.findings += (finding for finding in findings if finding.check == "annotations")
        self._judge_boundaries(tied, judged)
        unjudged = [Judged(judgement.subject, {}) for judgement in judged]
        self.results[tied.stage.name] = _StageResult(tied, unjudged, set())

    def _tie(self, stage: Stage, ancestors: tuple[TiedStage, ...]) -> TiedStage:
        ties = Ties(self._eager, stage, self._lineage)
        for number, ancestor in ties.ancestors().items():
            if ancestor.origins.steps or number not in self._lineage:  # else its claims stay
                self._lineage[number] = ancestor
        self._aligned |= ties.alignment.ops
        return TiedStage(stage, self._eager, ties.origins, ancestors)


def _complete_witness(trace: Trace) -> tuple[Witness, dict[int, Ancestor]]:
    """Add what the first stage claims to the witness, for the nodes that eager has not run."""
    first = trace.stages[0] if trace.stages else Stage("")
    calls = {(graph.name, node.name): node for graph, node in first.nodes() if node.kind == "call"}
    witness = trace.witness
    if first.is_truth:  # what ran in eager was the graph itself, which shows only its results
        witness = Witness(observations=witness.observations, traits=witness.traits)
    else:
        ran = {graph.name for graph, node in first.nodes() if node.runs}
        calls = {key: node for key, node in calls.items() if ran and key[0] not in ran}
    return add_claims(witness, trace.stages, calls) if calls else (witness, {})


def _count_forward_ops(witness: Witness, steps: Container[int]) -> int:
    """Count the ATen ops that the model ran forward within these steps."""
    ran = (witness.steps[op.step] for op in witness.ops if op.dispatched and op.step in steps)
    return sum(step.phase == "forward" and not step.is_control_flow for step in ran)


def _add_circumstances(finding: Finding, trace: Trace) -> Finding:
    """Add the culprit and traits that a finding gets from its stage.

    A pass answers for its stage, and the code that raised for its error.
    """
    stage = next((stage for stage in trace.stages if stage.name == finding.stage), None)
    if stage is None:
        return finding
    if finding.node is None and stage.culprit is None:
        finding = replace(finding, traits=(*finding.traits, *list_repeat_traits(stage)))
    raiser = stage.raised.culprit if stage.raised and finding.kind == "raised" else None
    return replace(finding, culprit=finding.culprit or stage.culprit or raiser)


def _judge_whole_stage(
    trace: Trace, case: Case, tied: TiedStage, judged: list[Judged]
) -> Iterator[Finding]:
    """Yield the findings that come from no rule's judgement of a single node."""
    parent = tied.ancestors[0].stage if tied.ancestors else None
    yield from judge_behaviour(tied.stage, trace.witness, parent)
    for rule in rules_at(tied.stage).values():
        yield from rule.judge_stage(tied) if rule.judge_stage else ()
    for expectation in case.expect:
        if applies(expectation, trace.pipeline, tied.stage):
            yield from judge_expectation(expectation, trace, tied.stage, judged)


def _identify_symptom(finding: Finding) -> object:
    """Return what a later stage must show again for the finding to count as inherited."""
    about = finding.check, finding.kind, finding.message, finding.field, finding.source
    return about, repr(finding.actual), finding.size


def _judge_skipped_stages(trace: Trace, case: Case) -> Iterator[Finding]:
    """Yield a finding for each expectation about a stage that was skipped, as it checks nothing."""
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


def _strip_for_report(stage: Stage, judged: Iterable[Judged], every_origin: bool) -> Stage:
    """Return the stage with each node's truth, and without what only the checks need."""
    nodes = iter(judged)
    graphs = tuple(
        replace(graph, nodes=tuple(_add_truth(next(nodes), every_origin) for _ in graph.nodes))
        for graph in stage.graphs
    )
    return replace(
        stage,
        graphs=graphs,
        supplies=(),
        gained=(),
        observations=None,
        stream=(),
        inner_captures=(),
        specialized=(),
    )


def _add_truth(judged: Judged, every_origin: bool) -> GraphNode:
    subject = judged.subject
    truth = subject.truth
    added_keys = (key for field in added_fields().values() for key in field.keys)
    return replace(
        subject.node,
        runs=(),
        aliases=None,
        decomposed_from=(),
        stands_in_for=(),
        beside=(),
        named_sources=(),
        meta={key: subject.node.meta[key] for key in added_keys if key in subject.node.meta},
        frames=subject.node.frames[-1:],
        call=truth.call if truth and truth.call >= 0 else None,
        tie=subject.origins.how if subject.node.kind == "call" else "",
        authors=subject.node.authors if judged.faults else {},
        true_frame=truth.frame if truth else None,
        true_callers=truth.frames[:-1] if truth and subject.tied.stage.parent is None else (),
        faulty=tuple(judged.faults),
        right_by_origin=list_right_by_origin(judged) if every_origin else {},
    )
