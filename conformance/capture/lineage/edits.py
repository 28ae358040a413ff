"""Who last changed each field of a node: its metadata is compared as each pass begins and ends."""

import copy
from collections.abc import Iterable

from torch import fx

from conformance.capture.lineage.descent import Descent
from conformance.data.trace import Author

_CHECKS = {
    "custom": "annotations",
    "stack_trace": "stack_trace",
    "nn_module_stack": "module_stack",
    "fwd_nn_module_stack": "module_stack",
    "source_fn_stack": "source_fn",
    "fwd_source_fn_stack": "source_fn",
    "torch_fn": "source_fn",
    "seq_nr": "autograd_pairing",
    "partitioner_tag": "autograd_pairing",
    "from_node": "provenance",
    "recompute": "checkpoint_marks",
    "autograd_backward": "checkpoint_marks",
    "val": "value_meta",
    "example_value": "value_meta",
}


def review(descent: Descent, nodes: Iterable[fx.Node], author: Author | None) -> None:
    """Put what has changed since the last review down to `author`."""
    for node in nodes:
        record, now = descent.of(node), _fields(node)
        if author and record.fields is not None and now != record.fields:
            changed = (key for key in _CHECKS if now.get(key) != record.fields.get(key))
            record.authors = record.authors | {_CHECKS[key]: author for key in changed}
        record.fields = now


def _fields(node: fx.Node) -> dict[str, object]:
    """Containers are copied, as passes edit them in place. Tensors have no equality to use."""
    return {
        key: id(value) if _CHECKS[key] == "value_meta" else copy.copy(value)
        for key, value in node.meta.items()
        if key in _CHECKS
    }
