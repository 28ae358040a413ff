"""Recording the forward of a case's model."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch
from msgspec.structs import replace
from torch import nn
from torch.fx.traceback import preserve_node_meta

from conformance.capture.plan import load_pipeline
from conformance.capture.tracing import as_if_tracing
from conformance.data.case import Case
from conformance.data.ops import short_name
from conformance.data.trace import Step
from conformance.eager.instance import Instance, build, call_model, execute, flatten
from conformance.eager.stack import ModelStack, walk_stack
from conformance.reproduce.replay import RecordedCall, Replay, Scope, Tensor, reference
from conformance.reproduce.spelling import (
    Speller,
    UnspellableError,
    spell_annotation,
    spell_autocast,
)
from conformance.torch_internals.control_flow import plain_control_flow
from conformance.torch_internals.modes import TorchCalls, call_name, tensors_in
from conformance.torch_internals.names import internals
from conformance.torch_internals.settings import surroundings

_FEW = 8  # integers, which are kept as they are
# The files that a call passes through, from an operator to a mode.
_ON_THE_WAY = (internals.tensor_module.__file__, torch.overrides.__file__)


def record(case: Case, pipeline: str, device: str) -> Replay:
    """Run the model forward, and write down its torch calls.

    A call that needs more than torch is left out, and so its results become inputs.
    """
    with surroundings(case):
        instance = build(case, device, None, 0)
        writer = _ReplayWriter(instance, device)
        with as_if_tracing(load_pipeline(pipeline).while_tracing), plain_control_flow():
            return writer.finish(execute(instance, writer.call_model, None).outputs)


class _ReplayWriter:
    """Writes down each torch call, and numbers the tensors that it reads and makes."""

    def __init__(self, instance: Instance, device: str) -> None:
        self._model, self._device = instance.model, device
        self._stack = ModelStack(instance.model)
        self._runs: dict[FrameType, int] = {}
        self._grad, self._autocast = torch.is_grad_enabled(), spell_autocast(device)
        self._state = {id(tensor): name for name, tensor in instance.state().items()}
        self._calls: list[RecordedCall] = []
        self._tensors: dict[int, Tensor] = {}
        self._numbers = torch.utils.weak.WeakIdKeyDictionary()

    def call_model(self, instance: Instance) -> Any:
        with preserve_node_meta(), TorchCalls(self._on_call):
            return call_model(instance)

    def finish(self, outputs: Any) -> Replay:
        returned = [tensor for tensor in tensors_in(flatten(outputs)) if tensor in self._numbers]
        modules = self._model.named_modules() if isinstance(self._model, nn.Module) else ()
        plain = nn.Module.__getattr__
        delegating = (path for path, module in modules if type(module).__getattr__ is not plain)
        numbers = frozenset(self._numbers[tensor] for tensor in returned)
        return Replay(tuple(self._calls), self._tensors, numbers, frozenset(delegating))

    def _on_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        caller, code = sys._getframe(2), None
        while caller.f_code.co_filename in _ON_THE_WAY and caller.f_back:
            caller = caller.f_back
        with suppress(UnspellableError):
            code = Speller(self._read).call(function, args, kwargs, caller)
        given = tensors_in((*args, *kwargs.values()))
        versions = [(tensor, _read_version(tensor)) for tensor in given]
        result = function(*args, **kwargs)
        written = [tensor for tensor, version in versions if _read_version(tensor) != version]
        if code and (written or any(map(_is_plain, tensors_in(result)))):
            self._add(code, call_name(function), result, written)
        return result

    def _add(self, code: str, function: str, result: Any, written: list[Any]) -> None:
        unpacks = isinstance(result, list | tuple)
        results = tuple(
            self._number(value, _name_variable(function))
            if _is_plain(value) and not any(value is tensor for tensor in written)
            else None
            for value in (result if unpacks else [result])
        )
        step = self._stack.read_step(len(self._calls), function)
        scopes = list(self._find_callers())
        scopes += [Scope("with", block) for block in self._spell_blocks(step, scopes)]
        call = RecordedCall(step.call, code, results, unpacks, tuple(scopes), step.frame, function)
        self._calls.append(call)

    def _find_callers(self) -> Iterator[Scope]:
        """Yield the modules, checkpoints and functions that are running, outermost first."""
        awaits_forward = True  # a module's `forward` is part of the module's scope
        for kind, frame in reversed(list(walk_stack())):
            code, run = frame.f_code, self._runs.setdefault(frame, len(self._runs))
            if kind == "module":
                module, awaits_forward = self._stack.read_module_call(frame), True
                if module.path != "":
                    yield Scope("module", module.path or "module", module.type, run)
            elif name := _find_custom_function(code):
                yield Scope("autograd", name, run=run)
            elif kind == "checkpoint":
                yield Scope("checkpoint", "checkpointed", run=run)
            elif kind == "user" and awaits_forward and code.co_name == "forward":
                awaits_forward = False
            elif kind == "user":
                yield Scope("function", code.co_name, run=run)

    def _spell_blocks(self, step: Step, callers: list[Scope]) -> Iterator[str]:
        """Yield `with` expressions for the annotation, and for the modes that the model changed."""
        if step.annotation:
            yield spell_annotation(step.annotation)
        # The forward of a custom Function has gradients off by itself.
        grad = self._grad and all(scope.kind != "autograd" for scope in callers)
        if torch.is_grad_enabled() != grad:
            yield "torch.no_grad()" if grad else "torch.enable_grad()"
        if (autocast := spell_autocast(self._device)) != self._autocast:
            yield autocast

    def _read(self, tensor: torch.Tensor) -> str:
        """Return the reference to a tensor, and number it if no recorded call has made it."""
        if not _is_plain(tensor):
            raise UnspellableError
        number = self._numbers.get(tensor)
        if number is None:
            kind, _, path = self._state.get(id(tensor), "input x").partition(" ")
            number = self._number(tensor, path.rpartition(".")[2], kind)
        if tensor.requires_grad:  # the result of a custom Function does so only once it is returned
            self._tensors[number] = replace(self._tensors[number], requires_grad=True)
        return reference(number)

    def _number(self, tensor: torch.Tensor, name: str, kind: str = "") -> int:
        number = self._numbers[tensor] = len(self._tensors)
        state = kind if kind in ("parameter", "buffer") else None
        self._tensors[number] = replace(_describe(tensor, name), state=state)
        return number


@cache
def _find_custom_function(code: CodeType) -> str | None:
    """Name the `autograd.Function` with this `forward`. Its `apply` may leave no frame."""
    classes = [torch.autograd.Function]
    for function in classes:
        classes += function.__subclasses__()
        if getattr(inspect.unwrap(function.forward), "__code__", None) is code:
            return str(function.__name__)
    return None


def _read_version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(internals.version(tensor))


def _is_plain(value: object) -> bool:
    tensor: Any = value
    is_own = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    if not is_own or internals.is_functorch_wrapped(tensor):
        return False
    is_special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    return tensor.layout == torch.strided and not is_special


def _name_variable(function: str) -> str:
    name = short_name(function).strip("_")
    return "part" if name == "getitem" else name


def _describe(tensor: torch.Tensor, name: str) -> Tensor:
    is_usual = tensor.is_contiguous() and not tensor.storage_offset()
    is_whole = not (tensor.is_floating_point() or tensor.is_complex())
    has_range = tensor.numel() and not tensor.is_complex()
    low, high = map(float, tensor.detach().double().aminmax()) if has_range else (0, 0)
    return Tensor(
        name,
        str(tensor.dtype),
        tuple(tensor.shape),
        strides=None if is_usual else tuple(tensor.stride()),
        offset=tensor.storage_offset(),
        requires_grad=tensor.requires_grad,
        low=low,
        high=high,
        values=repr(tensor.tolist()) if is_whole and 0 < tensor.numel() <= _FEW else None,
    )
