"""Everything that a caller can see after an execution."""

import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch

from conformance.data.plain import stable_repr
from conformance.data.trace import NO_INPUT, NOT_HELD
from conformance.eager.instance import Execution, Instance, call_model, execute
from conformance.eager.shared_state import read_slots
from conformance.torch_internals.distributed import is_dtensor
from conformance.torch_internals.fingerprints import fingerprint
from conformance.torch_internals.names import internals
from conformance.torch_internals.tensors import inner_tensors, tensor_type

Check = Literal["outputs", "gradients", "mutations"]
Key = tuple[Check, str]


@dataclass(frozen=True)
class Seen:
    """An observation that still has its tensor."""

    form: str
    tensor: torch.Tensor | None = None
    changed: bool = False
    detail: bool = False
    numeric: bool = False
    created: bool = False  # it is state of the model that was no tensor before the call


Visible = dict[Key, Seen]
StateSummary = dict[str, object]


def summarize_state(instance: Instance) -> StateSummary:
    """Sum up the arguments and state, to tell after the execution which of them changed."""
    return {name: _summarize(seen) for name, seen in _walk_mutable(instance)}


def _summarize(seen: Seen) -> object:
    tensor = seen.tensor
    return seen.form, None if tensor is None else (fingerprint(tensor), internals.version(tensor))


def collect_results(execution: Execution, initial: StateSummary) -> Visible:
    """Collect the outputs, gradients and mutations of an execution."""
    variant = execution.instance.variant
    suffix = f" (more_inputs[{variant - 1}])" if variant else ""
    found: Visible = {}
    inputs = defaultdict(list)
    for name, tensor in execution.instance.inputs().items():
        inputs[_identify_storage(tensor)].append(name)
    for name, seen in _walk("output", execution.outputs, layout=False):
        found["outputs", name + suffix] = seen
        if seen.tensor is not None:
            shared = inputs.get(_identify_storage(seen.tensor))
            form = f"shared with {', '.join(shared)}" if shared else NO_INPUT
            found["outputs", f"memory of {name}{suffix}"] = Seen(form, detail=True)
    for name, gradient in (execution.gradients or {}).items():
        found["gradients", name + suffix] = next(_walk(name, gradient, layout=False))[1]
    created = execution.instance.state().keys() - initial.keys()
    for name, seen in _walk_mutable(execution.instance):
        changed = initial.get(name) != _summarize(seen)
        # An untouched parameter is not worth keeping a second model in memory for.
        tensor = seen.tensor if changed or not name.startswith("parameter") else None
        found["mutations", name + suffix] = dataclasses.replace(
            seen,
            tensor=None if tensor is None else tensor.detach(),
            changed=changed,
            created=name in created,
        )
    return found


def run_eagerly(instance: Instance) -> Visible:
    """Run the model as it is, forward and backward."""
    initial = summarize_state(instance)
    return collect_results(execute(instance, call_model, torch.autograd.backward), initial)


def digest(found: Visible) -> dict[tuple[str, str], object]:
    """Return plain data that is equal for two executions that gave the same."""
    return {
        key: (seen.form, seen.changed, None if seen.tensor is None else fingerprint(seen.tensor))
        for key, seen in found.items()
    }


def without_unheld(found: Visible, unheld: set[str], reference: Visible) -> Visible:
    """Mark the state that a captured module does not keep as not to be compared.

    That is the state named in `unheld`, and the attributes that eager's call has created.
    """
    keys = [key for key in found if key[1].partition(" (more_inputs")[0] in unheld]
    keys += (key for key, seen in reference.items() if seen.created)
    return found | {key: Seen(NOT_HELD, detail=True) for key in keys if key[0] == "mutations"}


def without_chance_sharing(found: Visible, was_handed_back: Callable[[Any], bool]) -> Visible:
    """Drop the observations that an output shares an input's memory, where a copy is as right.

    For example, `dropout` in eval mode returns its argument, but does not promise to.
    """
    by_chance = {
        ("outputs", f"memory of {name}")
        for (check, name), seen in found.items()
        if check == "outputs" and seen.tensor is not None and was_handed_back(seen.tensor)
    }
    return {
        key: seen for key, seen in found.items() if key not in by_chance or seen.form == NO_INPUT
    }


def _identify_storage(tensor: torch.Tensor) -> object:
    """Return a key that is equal for tensors that share their memory."""
    data = inner_tensors(tensor)[0]
    return internals.storage_id(data.untyped_storage()) if internals.has_storage(data) else object()


def _walk_mutable(instance: Instance) -> Iterator[tuple[str, Seen]]:
    """Yield all that a call may mutate: its arguments and the model's state."""
    for index, arg in enumerate(instance.args):
        yield from _walk(f"args[{index}]", arg, layout=True)
    for name, value in {f"kwargs[{key!r}]": arg for key, arg in instance.kwargs.items()}.items():
        yield from _walk(name, value, layout=True)
    for name, tensor in instance.state().items():
        yield from _walk(name, tensor, layout=True)


def _walk(name: str, value: Any, layout: bool) -> Iterator[tuple[str, Seen]]:
    """Yield a value and all that it contains, by path. With `layout`, strides count too."""
    if isinstance(value, torch.Tensor):
        tensor = value if layout else value.detach()
        yield name, Seen(_describe_tensor(value, layout), tensor, numeric=True)
        return
    children = _list_children(value)
    if children is None:
        simple = isinstance(value, int | float | complex | str | torch.dtype | None)
        form = stable_repr(value) if simple else type(value).__name__
        yield name, Seen(form, numeric=isinstance(value, int | float | complex))
        for path, tensor in _walk_inside(name, value, set()):
            yield path, dataclasses.replace(next(_walk(path, tensor, layout))[1], detail=True)
        return
    yield name, Seen(type(value).__name__)
    for key, child in children.items():
        yield from _walk(name + key, child, layout)


def _walk_inside(name: str, value: Any, seen: set[int]) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the tensors that any object holds, as a key-value cache does, but no module's."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif id(value) not in seen and not callable(value) and not inspect.ismodule(value):
        seen.add(id(value))
        for key, child in (_list_children(value) or _list_attributes(value)).items():
            yield from _walk_inside(name + key, child, seen)


def _list_attributes(value: Any) -> dict[str, Any]:
    attributes = read_slots(value) | getattr(value, "__dict__", {})
    return {f".{name}": attribute for name, attribute in attributes.items()}


def _list_children(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return {f"[{stable_repr(key)}]": item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{index}]": item for index, item in enumerate(value)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f".{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _describe_tensor(tensor: torch.Tensor, layout: bool) -> str:
    if tensor.is_nested:
        return "nested tensor"
    form = str(tensor_type(tensor))
    if is_dtensor(tensor):
        form = f"DTensor {form} {', '.join(map(str, tensor.placements))}"
    if layout and tensor.layout == torch.strided and not tensor.is_contiguous():
        form += f" strides {list(tensor.stride())}"
    return form
