"""Blaming a fault once: at the first stage that shows it, not at those that inherit it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from conformance.checks.judge import Judged
from conformance.checks.rule import Fault, Subject
from conformance.checks.tying.eager_index import line_key
from conformance.data.ops import family

_LOST = Fault("missing", None, None)


class Inheritance:
    """The faults of one stage, as the stages that derive from it would repeat them."""

    def __init__(self, judged: Iterable[Judged]) -> None:
        self._faulty: set[object] = set()
        self._alike: dict[object, list[Judged]] = defaultdict(list)
        for each in judged:
            self._alike[_likeness(each.subject)].append(each)
            for check, fault in each.faults.items():
                marks = _marks(each.subject, leaving=True)
                self._faulty.update((_symptom(check, fault), mark) for mark in marks)

    def explains(self, check: str, fault: Fault, subject: Subject) -> bool:
        """The same call had the same fault before, and this very node was not right then."""
        twins = self._alike.get(_likeness(subject), [])
        if (
            subject.node.runs
            and twins
            and all(check in twin.outcomes and check not in twin.faults for twin in twins)
        ):
            return False
        # Whatever a later stage makes of a field that was lost, the loss is the fault.
        symptoms = (_symptom(check, fault), _symptom(check, _LOST))
        marks = _marks(subject, leaving=False)
        return any((symptom, mark) in self._faulty for mark in marks for symptom in symptoms)


def _symptom(check: str, fault: Fault) -> object:
    return check, fault.kind, repr(fault.actual)


def _likeness(subject: Subject) -> object:
    truth = subject.truth
    return subject.node.op, subject.node.runs, truth and (truth.phase, line_key(truth.frame))


def _marks(subject: Subject, *, leaving: bool) -> Iterator[object]:
    """What a node has in common with the nodes that derive from it."""
    node, origins = subject.node, subject.origins
    yield from node.holds
    if origins.basis == "none":
        yield family(node.op)
    lines = {line_key(step.frame) for step in origins.steps}
    if origins.basis == "tied":
        yield from (step.call for step in origins.steps)
        # Two tied nodes are related only by their calls. A line is enough if either is not tied.
        yield from (("tied" if leaving else "untied", line) for line in lines)
    else:
        yield from (("untied", line) for line in lines)
        yield from (("tied", line) for line in lines if not leaving)
