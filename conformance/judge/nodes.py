"""Applying the rules to every node of a stage.

A node may have several origins, as when ops were fused. Its line, annotation, module, function and
phase must all be those of one of them, so the rules that pick an origin are tried on each. If none
is free of faults, the node is judged against the one that comes first in this order:

1. It is of the phase that the node claims. The phase decides which rules apply, so the phase with
   the fewest rules must not be the easy answer.
2. The fewest fields contradict it, and the stack trace is not one of them.
3. The fewest fields are missing, and the stack trace is not one of them.
4. It is on the node's line, or else runs the node's op.

The choice decides only which values a finding expects. A node has a finding unless some origin
agrees with all of it.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial

from conformance.data.claims import claims_backward
from conformance.data.ops import family
from conformance.data.results import Coverage, FieldTally
from conformance.data.trace import Graph, GraphNode, Step
from conformance.judge.exemptions import COMPILER_MADE
from conformance.judge.fields import all_fields, rules_at
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import CORRECT, Correct, Exempt, Fault, Outcome, Rule, Subject
from conformance.judge.tying.origins import Origins
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage

# The ties that rest on a node's position, neighbours or values, as nobody saw it being made.
_GUESSES = ("placed", "serves", "values")


@dataclass(frozen=True)
class Judged:
    """A node, with the outcome of each rule that is about it."""

    subject: Subject
    outcomes: dict[str, Outcome]
    origin_leniency: str = ""  # by which it agrees with `subject.truth`, if it needed one

    @cached_property
    def faults(self) -> dict[str, Fault]:
        return {
            name: outcome for name, outcome in self.outcomes.items() if isinstance(outcome, Fault)
        }

    @property
    def leniencies(self) -> set[str]:
        """The labels of the leniencies that it needed, other than exemptions."""
        correct = (outcome for outcome in self.outcomes.values() if isinstance(outcome, Correct))
        needed = (self.origin_leniency, *(outcome.leniency for outcome in correct))
        return {str(leniency) for leniency in needed if leniency}


def judge_nodes(tied: TiedStage) -> list[Judged]:
    """Apply the stage's rules to each of its nodes, in order."""
    rules = rules_at(tied.stage)
    picking = {name: rule for name, rule in rules.items() if rule.picks_origin}
    others = {name: rule for name, rule in rules.items() if not rule.picks_origin}
    judged = []
    for graph, node in tied.stage.nodes():
        origins = tied.origins.get((graph.name, node.name), Origins())
        best = _judge_against_best_origin(picking, node, graph, tied, origins)
        judged.append(replace(best, outcomes=best.outcomes | _apply(others, best.subject)))
    return judged


def _apply(rules: dict[str, Rule], subject: Subject) -> dict[str, Outcome]:
    outcomes = ((name, rule.judge(subject)) for name, rule in rules.items())
    return {name: outcome for name, outcome in outcomes if outcome is not None}


def _judge_against_best_origin(
    rules: dict[str, Rule], node: GraphNode, graph: Graph, tied: TiedStage, origins: Origins
) -> Judged:
    """Judge the node against the origin that agrees with it best."""
    if not origins.steps:
        subject = Subject(node, graph, tied, origins, None)
        return Judged(subject, _apply(rules, subject))
    tried = []
    for step in sorted(origins.steps, key=partial(_rank_by_likeness, node)):
        subject = Subject(node, graph, tied, origins, step)
        tried.append(Judged(subject, _apply(rules, subject)))
        if not tried[-1].faults:
            return replace(tried[-1], origin_leniency=_find_origin_leniency(rules, subject, step))
    return min(tried, key=_rank_by_faults)


def _find_origin_leniency(rules: dict[str, Rule], subject: Subject, agreed: Step) -> str:
    """Return the leniency that a node needs to agree with one of its origins, if any."""
    observed = [step for step in subject.origins.steps if not step.leniency]
    if agreed.leniency:
        others = (replace(subject, truth=step) for step in observed)
        if all(Judged(other, _apply(rules, other)).faults for other in others):
            return agreed.leniency
    claims = [(step.frames, step.modules, step.annotation, step.function) for step in observed]
    return Leniency.ANY_ORIGIN if any(claim != claims[0] for claim in claims) else ""


def _rank_by_likeness(node: GraphNode, step: Step) -> tuple[bool, bool]:
    """Return a sort key that puts first the origins on the node's line, then those with its op."""
    return step.frame != node.frame, family(step.function) != family(node.op)


def _rank_by_faults(judged: Judged) -> tuple[int, ...]:
    """Return a sort key for the first three criteria in this file's docstring."""
    node, truth = judged.subject.node, judged.subject.truth
    assert truth is not None
    backward = claims_backward(judged.subject.graph, node)
    claims_a_phase = backward or node.partitioner_tag is not None
    other_phase = (truth.phase == "accumulation") != node.accumulates or (
        claims_a_phase and (truth.phase != "forward") != backward
    )
    lacking = [name for name, fault in judged.faults.items() if fault.kind == "missing"]
    contradicted = judged.faults.keys() - lacking
    return (
        other_phase,
        len(contradicted),
        "stack_trace" in contradicted,
        len(lacking),
        "stack_trace" in lacking,
    )


def list_right_by_origin(judged: Judged) -> dict[str, tuple[dict[str, object], ...]]:
    """Return, for each rule that the node breaks, what would be right for each of its origins."""
    subjects = [replace(judged.subject, truth=step) for step in judged.subject.origins.steps]
    outcomes = {name: map(all_fields()[name].rule.judge, subjects) for name in judged.faults}
    return {
        name: tuple(dict(outcome.right) for outcome in its_own if isinstance(outcome, Fault))
        for name, its_own in outcomes.items()
    }


def count_coverage(stage: str, judged: list[Judged]) -> Coverage:
    """Count the stage's tied, exempt and unjudged call nodes, and the outcomes of each rule."""
    calls = [judgement.subject for judgement in judged if judgement.subject.node.kind == "call"]
    untied = [call for call in calls if not call.origins.steps]
    exempt = [name for name in map(_find_exemption, untied) if name]
    unjudged = [call.origins.how for call in untied if not _find_exemption(call)]
    checks = sorted({name for judgement in judged for name in judgement.outcomes})
    return Coverage(
        stage,
        tied=len(calls) - len(untied),
        exempt=len(exempt),
        unjudged=len(unjudged),
        fields={
            name: _tally([judgement.outcomes.get(name) for judgement in judged]) for name in checks
        },
        untied=dict(Counter([*exempt, *unjudged])),
        leniencies=dict(Counter(label for node in judged for label in sorted(node.leniencies))),
        guessed=sum(
            call.node.id in _find_guesses(call.tied) for call in calls if call.origins.steps
        ),
    )


@once_per_stage
def _find_guesses(tied: TiedStage) -> set[int]:
    """Return the ids of the nodes, up to this stage, that are tied by a guess or through one."""
    guessed: set[int] = set().union(*map(_find_guesses, tied.ancestors))
    for graph, node in tied.stage.nodes():
        how = tied.origins.get((graph.name, node.name), Origins()).how
        sources = [parent.id for parent in node.parents]
        if how == "unpacks":
            sources.append(tied.by_key[graph.name, node.inputs[0]].id)
        if how in _GUESSES or not guessed.isdisjoint(sources):
            guessed.add(node.id)
    return guessed


def _find_exemption(subject: Subject) -> str | None:
    return next(
        (exemption.leniency.value for exemption in COMPILER_MADE if exemption.condition(subject)),
        None,
    )


def _tally(outcomes: list[Outcome | None]) -> FieldTally:
    kinds = Counter(type(outcome) for outcome in outcomes if outcome is not None)
    correct, faulty = kinds[Correct], kinds[Fault]
    return FieldTally(
        correct=correct,
        faulty=faulty,
        unjudged=kinds.total() - correct - faulty - kinds[Exempt],
        exempt=dict(Counter(outcome.reason for outcome in outcomes if isinstance(outcome, Exempt))),
    )


class GainedFields:
    """Judges the fields in `Stage.gained`. It must be given the stages in order.

    Such a field is not required at the stage, so a node must have it right only if a parent had.
    """

    def __init__(self) -> None:
        self._right: set[tuple[int, str]] = set()  # by node id and rule

    def add_outcomes(self, judged: list[Judged]) -> list[Judged]:
        """Add an outcome for each gained field that a parent of the node had right."""
        return [
            self._judge(judgement) if judgement.subject.tied.stage.gained else judgement
            for judgement in judged
        ]

    def _judge(self, judged: Judged) -> Judged:
        node, outcomes = judged.subject.node, {}
        for name in judged.subject.tied.stage.gained:
            outcome = _judge_against_any_origin(name, judged.subject)
            if outcome == CORRECT:
                self._right.add((node.id, name))
            if outcome and any((parent.id, name) in self._right for parent in node.parents):
                outcomes[name] = outcome
        return replace(judged, outcomes=judged.outcomes | outcomes)


def _judge_against_any_origin(name: str, subject: Subject) -> Outcome | None:
    """Judge one field, which is correct if it agrees with any of the node's origins."""
    judge = all_fields()[name].rule.judge
    outcome = judge(subject)
    others = (judge(replace(subject, truth=step)) for step in subject.origins.steps)
    agrees = isinstance(outcome, Fault) and CORRECT in others
    return Correct(Leniency.ANY_ORIGIN) if agrees else outcome
