"""Circumstances of a model or a node, by which a known defect is told from a new one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock
from weakref import WeakSet

import torch
from torch import fx
from torch.fx import subgraph_rewriter

from conformance.capture.distributed import is_dtensor
from conformance.capture.instance import Instance
from conformance.data.ops import is_mode_wrapper

_replacements: WeakSet[fx.Node] = WeakSet()


def model_traits(instance: Instance) -> Iterator[str]:
    inputs = list(instance.inputs().values())
    if any(map(is_dtensor, [*inputs, *instance.state().values()])):
        yield "dtensor"
    model = instance.model
    paths = list(model.named_modules(remove_duplicate=False)) if hasattr(model, "modules") else []
    if len({id(module) for _, module in paths}) < len(paths):
        yield "shared-module"
    plain = [each for each in inputs if type(each) is torch.Tensor and each.layout == torch.strided]
    if len({id(each.untyped_storage()) for each in plain}) < len(plain):
        yield "aliased-inputs"


def node_traits(node: fx.Node) -> tuple[str, ...]:
    producers = (str(each.target) for each in node.all_input_nodes)
    flags = {
        "replace-pattern": node in _replacements,
        "unpacks-mode-wrapper": any(map(is_mode_wrapper, producers)),
    }
    return tuple(name for name, applies in flags.items() if applies)


@contextmanager
def marking_replacements() -> Iterator[None]:
    """Remember the nodes that torch's `replace_pattern` inserts, as against a pass's own."""
    original = subgraph_rewriter._replace_pattern

    def observed(*args: Any, **kwargs: Any) -> Any:
        matches = original(*args, **kwargs)
        _replacements.update(node for match in matches for node in match.replacements)
        return matches

    with mock.patch.object(subgraph_rewriter, "_replace_pattern", observed):
        yield
