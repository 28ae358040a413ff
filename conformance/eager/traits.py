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


def model_traits(instance: Instance) -> Iterator[str]:
    """Yield the traits of a model and its inputs."""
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


def traits_of_inputs(metas: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Yield those of a model's traits that show in the `meta` of a graph's inputs."""
    values = [each for each in map(val_in, metas) if isinstance(each, torch.Tensor)]
    if any(map(is_dtensor, values)):
        yield "dtensor"
    storages = [storage for each in values for storage in storages_of(each) or ()]
    if len(set(storages)) < len(storages):
        yield "aliased-inputs"


def node_traits(node: fx.Node) -> Iterator[str]:
    """Yield the traits that show in a node's place in its graph."""
    producers = (each.target for each in node.all_input_nodes)
    if node.target is operator.getitem and any(is_mode_wrapper(str(t)) for t in producers):
        yield "unpacks-mode-wrapper"
    values = (each.meta.get("val") for each in (node, *node.all_input_nodes))
    if len({getattr(each, "fake_mode", None) for each in leaves([*values])} - {None}) > 1:
        yield "own-fake-mode"
    value = node.meta.get("example_value")
    in_place = (each for each in node.users if last_name(each.target).endswith("_"))
    if value is not None and any(each.meta.get("example_value") is value for each in in_place):
        yield "value-edited-in-place"
