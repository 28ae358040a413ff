"""The keys of `node.meta` that torch writes and that no rule judges, each with the reason.

A key that is neither here nor in a file of `fields/` fails the suite.
"""

CENSUS = "census"

KEYS_BY_REASON: dict[str, tuple[str, ...]] = {
    "Dynamo's own bookkeeping while it builds the graph.": (
        "_fx_runtime_assert_preserve",
        "creation_timestamp",
        "grapharg",
        "steal_arg",
    ),
    "Inductor works it out anew from the graph, just before it reads it.": (
        "mutation_region_id",
        "original_output_strides",
        "user_visible_output_idxs",
    ),
    "A copy of the `stack_trace` of the graph's outputs, which is judged on those nodes.": (
        "output_stack_traces",
    ),
    "A copy of the inputs' `val`, for an op that needs eager's strides. Results show a fault.": (
        "eager_input_vals",
    ),
    "The partitioner's copy of which inputs are static. That is judged on the forward graph.": (
        "is_static_input",
    ),
    "It only turns off a check of autograd's for a saved tensor.": (
        "saved_tensor_with_no_vc_check",
    ),
    "A counter that tells checkpointed regions apart, for which eager has no true value.": (
        "ac_graph_id",
    ),
    "It says how the node was made, and nothing about the model. Known defects match on it.": (
        "is_functional_regenerated",
    ),
}

UNJUDGED_KEYS = {key: reason for reason, keys in KEYS_BY_REASON.items() for key in keys}
