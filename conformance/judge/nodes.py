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
from dataclasses import dataclass
from functools import cached_property, partial

from conformance.data.claims import claims_backward, made_by_replace_pattern, provenance
from conformance.data.ops import family, is_mode_wrapper
from conformance.data.pipelines import REPEATS
from conformance.data.results import Coverage, FieldTally, Finding
from conformance.data.trace import Graph, GraphNode, Stage, Step
from conformance.judge.exemptions import COMPILER_MADE
from conformance.judge.fields import rules_at
from conformance.judge.rule import Correct, Exempt, Fault, Outcome, Rule, Subject
from conformance.judge.tying.origins import Origins
from conformance.judge.tying.tied_stage import TiedStage


@dataclass(frozen=True)
class Judged:
    """A node, with the outcome of each rule that is about it."""

    subject: Subject
    outcomes: dict[str, Outcome]

    @cached_property
    def faults(self) -> dict[str, Fault]:
        return {name: each for name, each in self.outcomes.items() if isinstance(each, Fault)}


def judge_nodes(tied: TiedStage) -> list[Judged]:
    """Apply the stage's rules to each of its nodes, in order."""
    rules = rules_at(tied.stage)
    picking = {name: rule for name, rule in rules.items() if rule.picks_origin}
    others = {name: rule for name, rule in rules.items() if not rule.picks_origin}
    judged = []
    for graph, node in tied.stage.nodes():
        origins = tied.origins.get((graph.name, node.name), Origins())
        best = _best_origin(picking, node, graph, tied, origins)
        judged.append(Judged(best.subject, best.outcomes | _apply(others, best.subject)))
    return judged


def _apply(rules: dict[str, Rule], subject: Subject) -> dict[str, Outcome]:
    outcomes = ((name, rule.judge(subject)) for name, rule in rules.items())
    return {name: outcome for name, outcome in outcomes if outcome is not None}


def _best_origin(
    rules: dict[str, Rule], node: GraphNode, graph: Graph, tied: TiedStage, origins: Origins
) -> Judged:
    """Judge the node against the origin that agrees with it best."""
    if not origins.steps:
        subject = Subject(node, graph, tied, origins, None)
        return Judged(subject, _apply(rules, subject))
    tried = []
    for step in sorted(origins.steps, key=partial(_dissimilarity, node)):
        subject = Subject(node, graph, tied, origins, step)
        tried.append(Judged(subject, _apply(rules, subject)))
        if not tried[-1].faults:
            return tried[-1]
    return min(tried, key=_disagreement)


def _dissimilarity(node: GraphNode, step: Step) -> tuple[bool, bool]:
    """Return a sort key that puts first the origins on the node's line, then those with its op."""
    return step.frame != node.frame, family(step.function) != family(node.op)


def _disagreement(judged: Judged) -> tuple[int, ...]:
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


def node_finding(check: str, fault: Fault, subject: Subject, field: str | None = None) -> Finding:
    """Turn a node's fault into a finding, with its true line, its traits and its culprit."""
    node, truth = subject.node, subject.truth
    frame = truth.frame if truth else node.frame
    authors = {} if subject.tied.stage.is_truth else node.authors  # there, we only copied it
    author = fault.author or authors.get(field or check) or authors.get("node")
    return Finding(
        check=check,
        kind=fault.kind,
        stage=subject.tied.stage.name,
        op=node.op,
        source=frame.text if frame else None,
        expected=fault.expected,
        actual=fault.actual,
        field=field,
        file=frame.file if frame else None,
        line=frame.line if frame else None,
        graph=subject.graph.name,
        node=node.name,
        traits=(
            *_traits(subject),
            *fault.traits,
            *subject.tied.eager.witness.traits,
            *repeat_traits(subject.tied.stage),
        ),
        inductor_pass=(author.pass_name or None) if author else None,
        pattern=author.pattern if author else None,
        culprit=author.culprit if author else None,
        right=dict(fault.right),
        stack=truth.frames if truth else node.frames,
        claimed_stack=node.frames if check == "stack_trace" else (),
    )


def repeat_traits(stage: Stage) -> list[str]:
    """Return a trait for each built-in stage whose code of torch's ran to make this one.

    By these, a known defect of that stage is recognised wherever its code runs.
    """
    return [REPEATS + each for each in stage.repeats]


def _traits(subject: Subject) -> list[str]:
    node, graph, truth = subject.node, subject.graph, subject.truth
    phase = (
        truth.phase if truth else "backward" if graph.role == "backward" else node.partitioner_tag
    )
    flags = {
        "regenerated": node.regenerated,
        "marked-accumulation": node.accumulates,
        "from-mode-wrapper": any(is_mode_wrapper(each.target) for each in provenance(node)),
        "replace-pattern": made_by_replace_pattern(node),
        "inner-backward": truth is not None and truth.caller is not None,
        "recomputed": phase == "forward" and any(e.phase != "forward" for e in node.parents),
        "nested-frame": graph.nested_frame,
        "custom-function": truth is not None and truth.custom_function is not None,
        "in-place": truth is not None and truth.call in subject.tied.eager.writing_calls,
        "aliased": any(step.aliases for step in subject.origins.steps),
    }
    within = (f"in:{op}" for op in dict.fromkeys(graph.within))
    return [
        phase or "forward",
        *(["with-backward"] if subject.has_backward else []),
        *within,
        *node.traits,
        *(name for name, applies in flags.items() if applies),
    ]


def coverage(stage: str, judged: list[Judged]) -> Coverage:
    """Count the stage's tied, exempt and unjudged call nodes, and the outcomes of each rule."""
    calls = [each.subject for each in judged if each.subject.node.kind == "call"]
    untied = [each for each in calls if not each.origins.steps]
    exempt = [name for name in map(_made_by_compiler, untied) if name]
    unjudged = [each.origins.how for each in untied if not _made_by_compiler(each)]
    checks = sorted({name for each in judged for name in each.outcomes})
    return Coverage(
        stage,
        tied=len(calls) - len(untied),
        exempt=len(exempt),
        unjudged=len(unjudged),
        fields={name: _tally([each.outcomes.get(name) for each in judged]) for name in checks},
        untied=dict(Counter([*exempt, *unjudged])),
    )


def _made_by_compiler(subject: Subject) -> str | None:
    return next((each.name for each in COMPILER_MADE if each.condition(subject)), None)


def _tally(outcomes: list[Outcome | None]) -> FieldTally:
    kinds = Counter(type(each) for each in outcomes if each is not None)
    correct, faulty = kinds[Correct], kinds[Fault]
    return FieldTally(
        correct=correct,
        faulty=faulty,
        unjudged=kinds.total() - correct - faulty - kinds[Exempt],
        exempt=dict(Counter(each.reason for each in outcomes if isinstance(each, Exempt))),
    )
