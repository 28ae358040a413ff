"""`census`: each key of `node.meta` that torch writes is judged, or listed with a reason."""

from collections.abc import Iterator

from conformance.data.claims import is_users_edit
from conformance.data.results import Finding
from conformance.data.trace import Stage, Trace
from conformance.rules.unjudged_keys import CENSUS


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
    expected = "a rule in fields/ for it, or a reason in rules/unjudged_keys.py"
    return Finding(CENSUS, "unlisted", stage.name, expected=expected, actual=key, message=key)
