"""The keys of `node.meta` that have no rule.

`census`: each key that torch writes is judged, or listed with a reason. `own_keys`: a key that the
user's code writes stays on the nodes that are made from its node.
"""

from collections.abc import Iterable, Iterator

from conformance.data.claims import is_users_edit
from conformance.data.results import Finding
from conformance.data.trace import Stage, Trace
from conformance.judge.findings import make_node_finding
from conformance.judge.nodes import Judged
from conformance.judge.rule import Fault

CENSUS = "census"
OWN_KEYS = "own_keys"

# A key of torch's that is neither here nor in a file of `fields/` fails the suite.
KEYS_BY_REASON: dict[str, tuple[str, ...]] = {
    "Dynamo's own bookkeeping while it builds the graph.": (
        "_fx_runtime_assert_preserve",
        "creation_timestamp",
        "grapharg",
        "steal_arg",
    ),
    "Inductor recomputes it from the graph just before it reads it.": (
        "mutation_region_id",
        "original_output_strides",
        "user_visible_output_idxs",
    ),
    "A copy of the `stack_trace` of the graph's outputs, which is checked on those nodes.": (
        "output_stack_traces",
    ),
    (
        "A copy of the inputs' `val`, for an op that needs eager's strides. A fault would show "
        "in the results."
    ): ("eager_input_vals",),
    "The partitioner's copy of which inputs are static. That is checked on the forward graph.": (
        "is_static_input",
    ),
    (
        "It tells the partitioner not to save an input that is written later. A fault would show "
        "in the results."
    ): ("aot_runtime_epilogue_input_mutation",),
    "It only turns off autograd's version check for a saved tensor.": (
        "saved_tensor_with_no_vc_check",
    ),
    "A counter that tells checkpointed regions apart. Eager has nothing to compare it with.": (
        "ac_graph_id",
    ),
    "It says how the node was made, and nothing about the model. Known defects match on it.": (
        "is_functional_regenerated",
    ),
}

UNJUDGED_KEYS = {key: reason for reason, keys in KEYS_BY_REASON.items() for key in keys}


def judge_census(trace: Trace) -> Iterator[Finding]:
    """Yield a finding for each unlisted key, at the first stage that has it, if torch wrote it."""
    seen: set[str] = set()
    for stage in trace.stages:
        for graphs in (*stage.inner_captures, stage):
            holders = [node for _, node in graphs.nodes() if node.unlisted_keys]
            new = {key for node in holders for key in node.unlisted_keys} - seen
            seen |= new
            own = (
                holder
                for holder in holders
                if graphs.is_truth or is_users_edit(graphs, holder, CENSUS)
            )
            users = {key for holder in own for key in holder.unlisted_keys}  # who may write any
            yield from (_report_unlisted(stage, key) for key in sorted(new - users))


def _report_unlisted(stage: Stage, key: str) -> Finding:
    expected = "a rule for this key in judge/fields/, or a reason in KEYS_BY_REASON"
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
            yield make_node_finding(OWN_KEYS, fault, subject, message=key)
