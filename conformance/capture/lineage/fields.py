"""A node's metadata in a form that shows, by the rules' names, which fields a pass has changed."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

from torch import fx

from conformance.capture.fingerprint import declared_type, leaves

Fields = dict[str, object]

CHECK_OF_KEY = {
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
    "debug_handle": "debug_handles",
    "val": "value_meta",
    "example_value": "value_meta",
}
CHECKS = frozenset(CHECK_OF_KEY.values())


@dataclass(frozen=True, eq=False, slots=True)
class _Value:
    """Compilers compute a `val` anew many times, and change it only if its type comes out new."""

    held: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Value) and (
            self.held is other.held or _types(self.held) == _types(other.held)
        )


def _types(value: object) -> list[object]:
    return [declared_type(each) or type(each) for each in leaves(value)]


def differing(a: Fields, b: Fields) -> set[str]:
    return {check for key, check in CHECK_OF_KEY.items() if a.get(key) != b.get(key)}


def carries_provenance(new: fx.Node, old: fx.Node) -> bool:
    """A rewrite does not copy `from_node`: it nests the old chain in a longer one."""
    theirs, ours = old.meta.get("from_node"), list(_nested(new.meta.get("from_node")))
    return isinstance(theirs, list) and all(each in ours for each in theirs)


def _nested(sources: object) -> Iterator[object]:
    for each in sources if isinstance(sources, list) else ():
        yield each
        yield from _nested(getattr(each, "from_node", None))


def fields(node: fx.Node) -> Fields:
    """Containers are copied, as passes edit them in place."""
    return {
        key: _Value(value) if CHECK_OF_KEY[key] == "value_meta" else copy.copy(value)
        for key, value in node.meta.items()
        if key in CHECK_OF_KEY
    }
