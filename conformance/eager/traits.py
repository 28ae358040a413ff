"""Circumstances of a model or a node, by which a known defect is told from a new one."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import fx

from conformance.data.ops import is_mode_wrapper, last_name
from conformance.data.plain import leaves
from conformance.eager.instance import Instance
from conformance.judge.field import val_in
from conformance.torch_internals.distributed import is_dtensor
from conformance.torch_internals.tensors import storages_of

_SAVED_KEYS = ("custom", "stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn")


def model_traits(instance: Instance) -> Iterator[str]:
    """Yield the traits of a model and its inputs."""
    inputs = list(instance.inputs().values())
    if any(map(is_dtensor, [*inputs, *instance.state().values()])):
        yield "dtensor"
    model = instance.model
    paths = list(model.named_modules(remove_duplicate=False)) if hasattr(model, "modules") else []
    if len({id(module) for _, module in paths}) < len(paths):
        yield "shared-module"
    plain = [x for x in inputs if type(x) is torch.Tensor and x.layout == torch.strided]
    if len({id(tensor.untyped_storage()) for tensor in plain}) < len(plain):
        yield "aliased-inputs"


def traits_of_inputs(metas: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Yield those of a model's traits that show in the `meta` of a graph's inputs."""
    values = [value for value in map(val_in, metas) if isinstance(value, torch.Tensor)]
    if any(map(is_dtensor, values)):
        yield "dtensor"
    storages = [storage for value in values for storage in storages_of(value) or ()]
    if len(set(storages)) < len(storages):
        yield "aliased-inputs"


def node_traits(node: fx.Node) -> Iterator[str]:
    """Yield the traits that show in a node's place in its graph."""
    producers = (producer.target for producer in node.all_input_nodes)
    if node.target is operator.getitem and any(is_mode_wrapper(str(t)) for t in producers):
        yield "unpacks-mode-wrapper"
    if node.target is operator.getitem and _has_producers_metadata(node):
        yield "has-producers-metadata"
    values = (holder.meta.get("val") for holder in (node, *node.all_input_nodes))
    if len({getattr(leaf, "fake_mode", None) for leaf in leaves([*values])} - {None}) > 1:
        yield "own-fake-mode"
    value = node.meta.get("example_value")
    in_place = (user for user in node.users if last_name(user.target).endswith("_"))
    if value is not None and any(user.meta.get("example_value") is value for user in in_place):
        yield "value-edited-in-place"


def _has_producers_metadata(getitem: fx.Node) -> bool:
    producer = getattr(getitem.args[0], "meta", {})
    # As text, since an annotation may hold values such as tensors, whose `==` gives no bool.
    return all(str(getitem.meta.get(key)) == str(producer.get(key)) for key in _SAVED_KEYS)
