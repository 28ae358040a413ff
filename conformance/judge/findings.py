"""Turning a node's fault into a finding, once: at the first stage that shows it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from conformance.data.annotations import MODULE_LABEL, faulty_keys, users_faulty_keys
from conformance.data.claims import made_by_replace_pattern, provenance
from conformance.data.ops import is_mode_wrapper
from conformance.data.pipelines import REPEATS
from conformance.data.results import Finding
from conformance.data.trace import Culprit, Stage
from conformance.judge.nodes import Judged
from conformance.judge.rule import Fault, Subject


class Blame:
    """Turns faults into findings, except inherited ones. It must be given the stages in order."""

    def __init__(self) -> None:
        self._faults: dict[tuple[int, str], Fault] = {}  # by node id and check
        self._held_back: dict[tuple[int, str], Finding] = {}
        self._left_bare: dict[int, Culprit] = {}  # by node id: the user's code that made it

    def findings(self, judged: Sequence[Judged]) -> list[Finding]:
        """Return a finding for each fault that the node has not inherited from a parent."""
        return [finding for _, finding in self._find_new(judged)]

    def hold_back(self, judged: Sequence[Judged]) -> None:
        """Note the faults of a graph that no report shows, for the nodes that inherit them."""
        self._held_back |= self._find_new(judged)

    def _find_new(self, judged: Sequence[Judged]) -> list[tuple[tuple[int, str], Finding]]:
        faults = [
            (c, fault, judgement.subject)
            for judgement in judged
            for c, fault in judgement.faults.items()
        ]
        found = [
            ((subject.node.id, check), finding)
            for check, fault, subject in faults
            for finding in self._blame(check, fault, subject)
        ]
        self._faults |= {(subject.node.id, check): fault for check, fault, subject in faults}
        return found

    def _blame(self, check: str, fault: Fault, subject: Subject) -> Iterator[Finding]:
        parents = [
            (parent.id, check) for parent in subject.tied.parents(subject.graph, subject.node)
        ]
        alike = [key for key in parents if _inherits(subject, fault, self._faults.get(key))]
        if not alike:
            yield self._blame_bare_parent(make_node_finding(check, fault, subject), subject)
        elif held := self._held_back.pop(alike[0], None):
            stage, graph = subject.tied.stage.name, subject.graph.name
            yield replace(held, stage=stage, graph=graph, node=subject.node.name)

    def _blame_bare_parent(self, finding: Finding, subject: Subject) -> Finding:
        """Put a loss down to the user's code that left the parent without any metadata.

        A tracer gives a node nothing, not even `from_node`, if its parent's `meta` is empty.
        """
        node, culprit = subject.node, finding.culprit
        if culprit and culprit.is_users and not (node.frames or node.val or node.annotation):
            self._left_bare[node.id] = culprit
        earlier = [self._left_bare[p.id] for p in node.parents if p.id in self._left_bare]
        if earlier and finding.kind == "missing" and culprit and not culprit.is_users:
            return replace(finding, culprit=replace(earlier[0], through=culprit.name))
        return finding


def _inherits(subject: Subject, fault: Fault, parents: Fault | None) -> bool:
    """Whether a fault is the one that the node's parent had already."""
    if parents is None:
        return False
    # A known loss of the audit's label must not hide a later fault in the user's own keys.
    if users_faulty_keys(fault.expected, fault.actual) and _is_about_the_label(parents):
        return False
    # A tracer fills a field that was lost with whatever it has, and the loss is still the fault.
    retraced = subject.node.derived in ("traced", "differentiated")
    is_same = (parents.kind, parents.actual) == (fault.kind, fault.actual)
    return is_same or (retraced and not parents.actual)


def _is_about_the_label(fault: Fault) -> bool:
    return faulty_keys(fault.expected, fault.actual) == {MODULE_LABEL}


def make_node_finding(
    check: str, fault: Fault, subject: Subject, field: str | None = None, message: str = ""
) -> Finding:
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
        message=message,
        file=frame.file if frame else None,
        line=frame.line if frame else None,
        graph=subject.graph.name,
        node=node.name,
        traits=(
            *_collect_traits(subject),
            *fault.traits,
            *subject.tied.eager.witness.traits,
            *list_repeat_traits(subject.tied.stage),
        ),
        inductor_pass=(author.pass_name or None) if author else None,
        pattern=author.pattern if author else None,
        culprit=author.culprit if author else None,
        right=dict(fault.right),
        stack=truth.frames if truth else node.frames,
        claimed_stack=node.frames if check == "stack_trace" else (),
    )


def list_repeat_traits(stage: Stage) -> list[str]:
    """Return a trait for each built-in stage whose code of torch's ran to make this one.

    By these, a known defect of that stage is recognised wherever its code runs.
    """
    return [REPEATS + name for name in stage.repeats]


def _collect_traits(subject: Subject) -> list[str]:
    node, graph, truth = subject.node, subject.graph, subject.truth
    phase = (
        truth.phase if truth else "backward" if graph.role == "backward" else node.partitioner_tag
    )
    flags = {
        "regenerated": node.regenerated,
        "marked-accumulation": node.accumulates,
        "from-mode-wrapper": any(is_mode_wrapper(source.target) for source in provenance(node)),
        "replace-pattern": made_by_replace_pattern(node),
        "inner-backward": truth is not None and truth.caller is not None,
        "recomputed": phase == "forward"
        and any(parent.phase != "forward" for parent in node.parents),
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
