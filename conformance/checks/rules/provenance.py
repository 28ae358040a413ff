"""`from_node` leads back to a node that really is an origin of this one."""

from conformance.checks.exemptions import against_truth, size_arithmetic
from conformance.checks.kernel_maps import judge_kernel_maps
from conformance.checks.rule import CORRECT, Exempt, Fault, Outcome, Rule, Subject
from conformance.checks.tying.origins import Origins
from conformance.data.claims import provenance, provenance_text
from conformance.data.ops import short_name
from conformance.data.trace import Step

_BACKWARD = Exempt("made by autograd, not from an earlier node")


@against_truth
def _judge(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    if truth.phase != "forward":
        return _BACKWARD
    expected = f"a node of {short_name(truth.function) or 'this line'}"
    chain = list(provenance(node))
    if not any(source.name for source in chain):
        actual = list(map(provenance_text, chain)) or None
        return size_arithmetic(node) or Fault("missing", expected, actual)
    ours = _calls(subject.origins)
    earlier = (
        origins
        for source in chain
        for ancestor in subject.tied.ancestors
        for other, origins in ancestor.by_name.get(source.name, ())
        if other.target == source.target and origins
    )
    if any(not ours.isdisjoint(_calls(each)) for each in earlier):
        return CORRECT
    return Fault("wrong", expected, list(map(provenance_text, chain)))


def _calls(origins: Origins) -> set[int]:
    return {step.call for step in origins.steps}


RULE = Rule(_judge, judge_stage=judge_kernel_maps)
