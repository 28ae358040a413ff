"""Building a fresh, seeded copy of a case's model and inputs, and executing it."""

import copy
import dataclasses
import operator
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from conformance.data.case import Case, Factory
from conformance.data.errors import InputError, UnsupportedError
from conformance.eager.code_without_file import name_code_without_file
from conformance.eager.copying import deep_copy
from conformance.torch_internals.distributed import is_dtensor, shard_like
from conformance.torch_internals.names import internals
from conformance.torch_internals.source_files import describe_exception
from conformance.torch_internals.tensors import inner_tensors

_RUN_SEED = 1000
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))

# True in the backward of the model's outputs, and not in one that the model runs itself.
in_final_backward = ContextVar("in_final_backward", default=False)

Forward = Callable[["Instance"], Any]
Backward = Callable[[list[torch.Tensor], list[torch.Tensor]], object]


@dataclass(frozen=True)
class Instance:
    """A model with the arguments for one call."""

    model: Any  # a module or a function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    variant: int  # 0 for the case's `inputs`, then each of `more_inputs`
    holder: torch.nn.Module | None = None  # a captured module that has the state in its stead
    own_state: dict[str, torch.Tensor] | None = None  # in place of the model's; see `set_apart`

    def state(self) -> dict[str, torch.Tensor]:
        """Return parameters, buffers and tensor attributes, by names like "buffer norm.mean"."""
        own = dict(_walk_state(self.model) if self.own_state is None else self.own_state)
        if self.holder is None:
            return own
        return {name: _find_held(self.holder, name, tensor) for name, tensor in own.items()}

    def inputs(self) -> dict[str, torch.Tensor]:
        return numbered_tensors("input", (self.args, self.kwargs))

    def identities(self) -> dict[int, tuple[str, ...]]:
        """Map the `id` of each tensor that a graph may receive to its names."""
        names: dict[int, tuple[str, ...]] = defaultdict(tuple)
        for name, tensor in (self.state() | self.inputs()).items():
            for key in {id(tensor), *map(id, inner_tensors(tensor))}:
                names[key] += (name,)
        return dict(names)

    def set_apart(self, shared: Iterable[object]) -> "Instance":
        """Return an instance that keeps this state when the `shared` objects get other values."""
        state, shared_ids = self.state(), set(map(id, shared))
        copies = deep_copy({name: t for name, t in state.items() if id(t) in shared_ids})
        return dataclasses.replace(self, own_state=state | copies)

    def held_by(self, holder: torch.nn.Module) -> "Instance":
        """Reset the state that `holder` keeps to this instance's, and use that from now on."""
        held = dataclasses.replace(self, holder=holder)
        with torch.no_grad():
            for fresh, stored in zip(self.state().values(), held.state().values(), strict=True):
                stored.grad = None
                if stored is not fresh:
                    overwrite(stored, fresh)
        return held


@dataclass(frozen=True)
class Execution:
    """What a caller holds after an execution."""

    instance: Instance
    outputs: Any
    tangents: dict[str, torch.Tensor]  # by output name
    gradients: dict[str, torch.Tensor | None] | None  # by name; None without backward


def build(case: Case, device: str, mesh: Any, variant: int) -> Instance:
    """Call the case's factories under fixed seeds, and check what they return."""

    def make(field: str, factory: Factory) -> Any:
        try:
            # A case's `context` may be inference mode, whose tensors keep no count of writes.
            with on_device(device), torch.inference_mode(False):
                return factory(mesh) if case.mesh else factory()
        except (InputError, UnsupportedError):
            raise
        except Exception as error:
            raise InputError(f"`{field}` raised {describe_exception(error)}") from None

    seed(0)
    model = make("model", case.model)
    seed(1 + variant)
    args = make("inputs", [case.inputs, *case.more_inputs][variant])
    kwargs = make("kwargs", case.kwargs) if case.kwargs else {}
    if not callable(model):
        raise InputError(f"`model` must return a module or a function, not {type(model).__name__}")
    if not isinstance(args, tuple):
        raise InputError(
            f"`inputs` must return a tuple of positional arguments, not {type(args).__name__}; "
            "for one argument write `(x,)`"
        )
    if not isinstance(kwargs, dict):
        raise InputError(f"`kwargs` must return a dict, not {type(kwargs).__name__}")
    instance = Instance(model, args, kwargs, variant)
    name_code_without_file(model)
    _materialise(instance)
    _require_device(instance, device)
    seed(_RUN_SEED + variant)  # a tracer keeps what Python's or NumPy's generator gives it
    return instance


def call_model(instance: Instance) -> Any:
    return instance.model(*instance.args, **instance.kwargs)


def execute(instance: Instance, call: Forward, backward: Backward | None) -> Execution:
    """Make the call under a fixed seed, then run `backward`, if given, with seeded tangents."""
    wanting = {
        name: tensor
        for name, tensor in (instance.state() | instance.inputs()).items()
        if tensor.requires_grad and (tensor.is_leaf or tensor.retains_grad)
    }
    seed(_RUN_SEED + instance.variant)
    outputs = call(instance)
    if backward is None:
        return Execution(instance, outputs, {}, None)
    roots = {
        name: tensor
        for name, tensor in numbered_tensors("output", outputs).items()
        if tensor.requires_grad
    }
    tangents = {name: _make_tangent(name, root, instance.variant) for name, root in roots.items()}
    if roots:
        token = in_final_backward.set(True)
        try:
            backward(list(roots.values()), list(tangents.values()))
        finally:
            in_final_backward.reset(token)
    gradients = {name: tensor.grad for name, tensor in wanting.items()}
    return Execution(instance, outputs, tangents, gradients)


def flatten(tree: Any) -> list[Any]:
    """Return pytree's leaves, with dataclasses opened even where nobody has registered them."""
    flat = []
    for leaf in internals.tree_leaves(tree):
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            flat += flatten([getattr(leaf, field.name) for field in dataclasses.fields(leaf)])
        else:
            flat.append(leaf)
    return flat


def numbered_tensors(word: str, tree: Any) -> dict[str, torch.Tensor]:
    """Name the tensors among a tree's leaves by their position, as in "input 0"."""
    return {
        f"{word} {index}": leaf
        for index, leaf in enumerate(flatten(tree))
        if isinstance(leaf, torch.Tensor)
    }


def seed(number: int) -> None:
    """Seed the generators of torch, Python and NumPy."""
    # Not torch.manual_seed, which formats a stack trace for each device type it defers.
    torch.default_generator.manual_seed(number)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(number)
    random.seed(number)
    np.random.seed(number)


def on_device(device: str) -> AbstractContextManager[object]:
    """Return a context in which new tensors land on the device, as cases name none."""
    context: AbstractContextManager[object] = (
        nullcontext() if device == "cpu" else torch.device(device)
    )
    return context


@contextmanager
def preserving_rng_state() -> Iterator[None]:
    """Restore the generators of torch, Python and NumPy when this context ends."""
    pythons, numpys = random.getstate(), np.random.get_state()
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)


def overwrite(stored: torch.Tensor, fresh: torch.Tensor) -> None:
    """Give `stored` the values of `fresh`, in its own memory where they fit."""
    for target, source in zip(inner_tensors(stored), inner_tensors(fresh), strict=True):
        if target.shape == source.shape and 0 not in target.stride():
            target.data.copy_(source)
        else:
            target.data = source.data.clone()
    if type(fresh) is torch.nn.Parameter:
        fresh.data = stored.data  # one copy of a large model's weights is enough


def _walk_state(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    if not isinstance(model, torch.nn.Module):
        return
    for name, parameter in model.named_parameters(remove_duplicate=False):
        yield f"parameter {name}", parameter
    for name, buffer in model.named_buffers(remove_duplicate=False):
        yield f"buffer {name}", buffer
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            if name not in _OF_EVERY_MODULE and isinstance(value, torch.Tensor):
                yield f"attribute {path}.{name}" if path else f"attribute {name}", value


def _find_held(holder: torch.nn.Module, name: str, own: torch.Tensor) -> torch.Tensor:
    """Return the holder's tensor of this name, or `own` if it has none."""
    try:
        held = operator.attrgetter(name.partition(" ")[2])(holder)
    except AttributeError:
        return own
    return held if isinstance(held, torch.Tensor) else own


def _materialise(instance: Instance) -> None:
    """Call a lazy module once, so that it has the parameters that torch asks for before tracing."""
    if any(map(torch.nn.parameter.is_lazy, instance.state().values())):
        args, kwargs = copy.deepcopy((instance.args, instance.kwargs))
        try:
            with torch.inference_mode(False), torch.no_grad():
                instance.model(*args, **kwargs)
        except Exception as error:
            raise InputError(f"the model fails in eager: {describe_exception(error)}") from None


def _require_device(instance: Instance, device: str) -> None:
    found = {tensor.device.type for tensor in (instance.state() | instance.inputs()).values()}
    if found and device not in found:
        raise InputError(f"the run is on {device}, but the case's tensors are on {min(found)}")


def _make_tangent(name: str, output: torch.Tensor, variant: int) -> torch.Tensor:
    """Make a seeded random tangent. Ones would give many backward ops the same values."""
    generator = torch.Generator().manual_seed(2000 + 1000 * variant + int(name.split()[1]))
    tangent = torch.randn(output.shape, generator=generator).to(output.device, output.dtype)
    return shard_like(tangent, output) if is_dtensor(output) else tangent
