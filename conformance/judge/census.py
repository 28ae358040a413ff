"""The keys of `node.meta` that have no rule.

`census`: each key that torch writes is judged, or listed with a reason. `own_keys`: a key that the
user's code writes stays on the nodes that are made from its node.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from conformance.data.claims import is_users_edit
from conformance.data.results import Finding
from conformance.data.trace import Stage, Trace
from conformance.judge.nodes import Judged, node_finding
from conformance.judge.rule import Fault
from conformance.judge.unjudged_keys import CENSUS

OWN_KEYS = "own_keys"


def judge_census(trace: Trace) -> Iterator[Finding]:
    """Yield a finding for each unlisted key, at the first stage that has it, if torch wrote it."""
    seen: set[str] = set()
    for stage in trace.stages:
        for graphs in (*stage.inner_captures, stage):
            holders = [node for _, node in graphs.nodes() if node.unlisted_keys]
            new = {key for node in holders for key in node.unlisted_keys} - seen
            seen |= new
            own = (e for e in holders if graphs.is_truth or is_users_edit(graphs, e, CENSUS))
            users = {key for each in own for key in each.unlisted_keys}  # who may write any
            yield from (_finding(stage, key) for key in sorted(new - users))


def _finding(stage: Stage, key: str) -> Finding:
    expected = "a rule in fields/ for it, or a reason in judge/unjudged_keys.py"
    return Finding(CENSUS, "unlisted", stage.name, expected=expected, actual=key, message=key)


def judge_own_keys(judged: Iterable[Judged]) -> Iterator[Finding]:
    """Yield a finding for each key without a rule that a node's parent had, and the node lacks."""
    for subject in (judgement.subject for judgement in judged):
        node = subject.node
        parents = subject.tied.parents(subject.graph, node) if node.parents else []
        had = {
            key for parent in parents if parent.kind == node.kind for key in parent.unlisted_keys
        }
        for key in sorted(had.difference(node.unlisted_keys)):
            fault = Fault("missing", f"meta[{key!r}]", None, author=node.authors.get(CENSUS))
            yield replace(node_finding(OWN_KEYS, fault, subject), message=key)
