"""Fields that are not due at a stage. A node must have one right only if a parent had it right."""

from dataclasses import replace

from conformance.judge.fields import all_fields
from conformance.judge.nodes import Judged
from conformance.judge.rule import CORRECT, Fault, Outcome, Subject


class GainedFields:
    """Judges the fields in `Stage.gained`. It must be given the stages in order."""

    def __init__(self) -> None:
        self._right: set[tuple[int, str]] = set()  # by node id and rule

    def with_outcomes(self, judged: list[Judged]) -> list[Judged]:
        """Add an outcome for each gained field that a parent of the node had right."""
        return [self._of(each) if each.subject.tied.stage.gained else each for each in judged]

    def _of(self, judged: Judged) -> Judged:
        node, outcomes = judged.subject.node, {}
        for name in judged.subject.tied.stage.gained:
            outcome = _best_outcome(name, judged.subject)
            if outcome == CORRECT:
                self._right.add((node.id, name))
            if outcome and any((parent.id, name) in self._right for parent in node.parents):
                outcomes[name] = outcome
        return Judged(judged.subject, judged.outcomes | outcomes)


def _best_outcome(name: str, subject: Subject) -> Outcome | None:
    """Judge one field, which is correct if it agrees with any of the node's origins."""
    judge = all_fields()[name].rule.judge
    outcome = judge(subject)
    others = (judge(replace(subject, truth=step)) for step in subject.origins.steps)
    return CORRECT if isinstance(outcome, Fault) and CORRECT in others else outcome
