"""`census`: each key of `node.meta` that torch writes is judged, or listed with a reason."""

from collections.abc import Iterator

from conformance.data.results import Finding
from conformance.data.trace import GraphNode, Stage, Trace
from conformance.rules.unjudged_keys import CENSUS


def judge_census(trace: Trace) -> Iterator[Finding]:
    """Yield a finding for each unlisted key, at the first stage that has it, if torch wrote it."""
    seen: set[str] = set()
    for stage in trace.stages:
        for graphs in (*stage.inner_captures, stage):
            holders = [node for _, node in graphs.nodes() if node.unlisted_keys]
            new = {key for node in holders for key in node.unlisted_keys} - seen
            seen |= new
            users = {key for e in holders if _is_users(graphs, e) for key in e.unlisted_keys}
            yield from (_finding(stage, key) for key in sorted(new - users))


def _is_users(stage: Stage, node: GraphNode) -> bool:
    """Whether a key that is new on this node comes from the user's code, which may write any."""
    author = node.authors.get(CENSUS) or node.authors.get("node")
    by_custom_pass = author is not None and "custom" in author.pass_name
    return stage.is_truth or stage.culprit is not None or by_custom_pass


def _finding(stage: Stage, key: str) -> Finding:
    expected = "a rule in fields/ for it, or a reason in rules/unjudged_keys.py"
    return Finding(CENSUS, "unlisted", stage.name, expected=expected, actual=key, message=key)
