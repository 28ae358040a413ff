"""Recording the forward of a case's model."""

import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from types import FrameType
from typing import Any

import torch
from msgspec.structs import replace
from torch.fx.traceback import preserve_node_meta

from conformance.capture.plan import load_pipeline
from conformance.capture.tracing import as_if_tracing
from conformance.data.case import Case
from conformance.data.ops import short_name
from conformance.data.replay import RecordedCall, Replay, Tensor, reference
from conformance.eager.instance import Instance, build, call_model, flatten
from conformance.reproduce.scopes import Scopes
from conformance.reproduce.spelling import Speller, UnspellableError
from conformance.torch_internals.control_flow import plain_control_flow
from conformance.torch_internals.modes import TorchCalls, call_name, tensors_in
from conformance.torch_internals.names import internals
from conformance.torch_internals.settings import surroundings
from conformance.torch_internals.source_files import frame_at, is_user_file

_FEW = 8  # integers, which are kept as they are
_ON_THE_WAY = (
    internals.tensor_module.__file__,
    torch.overrides.__file__,
)  # from an operator to a mode


def record(case: Case, pipeline: str, device: str) -> Replay:
    """Run the model forward, and write down its torch calls.

    A call that needs more than torch is left out, and so its results become inputs.
    """
    with surroundings(case):
        instance = build(case, device, None, 0)
        writer = _ReplayWriter(instance, device)
        with (
            as_if_tracing(load_pipeline(pipeline).while_tracing),
            plain_control_flow(),
            preserve_node_meta(),
            TorchCalls(writer.on_call),
        ):
            outputs = call_model(instance)
        return writer.replay(outputs)


class _ReplayWriter:
    """Writes down each torch call, and numbers the tensors that it reads and makes."""

    def __init__(self, instance: Instance, device: str) -> None:
        self._scopes = Scopes(instance.model, device)
        self._state = {id(tensor): name for name, tensor in instance.state().items()}
        self._calls: list[RecordedCall] = []
        self._tensors: dict[int, Tensor] = {}
        self._numbers = torch.utils.weak.WeakIdKeyDictionary()

    def replay(self, outputs: Any) -> Replay:
        returned = (each for each in flatten(outputs) if isinstance(each, torch.Tensor))
        numbers = frozenset(self._numbers[each] for each in returned if each in self._numbers)
        return Replay(tuple(self._calls), self._tensors, numbers, self._scopes.delegating)

    def on_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        stack, code = _stack(sys._getframe(2)), None
        caller = next(f for f in reversed(stack) if f.f_code.co_filename not in _ON_THE_WAY)
        with suppress(UnspellableError):
            code = Speller(self._read).call(function, args, kwargs, caller)
        given = tensors_in((*args, *kwargs.values()))
        versions = _versions(given)
        result = function(*args, **kwargs)
        written = [t for t, a, b in zip(given, versions, _versions(given), strict=True) if a != b]
        if code and (written or any(map(_is_plain, tensors_in(result)))):
            self._add(code, call_name(function), stack, result, written)
        return result

    def _add(
        self, code: str, function: str, stack: list[FrameType], result: Any, written: list[Any]
    ) -> None:
        unpacks = isinstance(result, list | tuple)
        results = tuple(
            self._number(each, _variable(function))
            if _is_plain(each) and not any(each is other for other in written)
            else None
            for each in (result if unpacks else [result])
        )
        frames = (
            frame_at(each.f_code.co_filename, each.f_lineno, each.f_code.co_name)
            for each in reversed(stack)
            if is_user_file(each.f_code.co_filename)
        )
        scopes, line = self._scopes.around(stack), next(frames, None)
        self._calls.append(
            RecordedCall(len(self._calls), code, results, unpacks, scopes, line, function)
        )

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
        self._tensors[number] = replace(_described(tensor, name), state=state)
        return number


def _stack(innermost: FrameType) -> list[FrameType]:
    """Return the frames of the model's run, outermost first, with the one that called it."""
    frames = (frame for frame, _ in traceback.walk_stack(innermost))
    return list(takewhile(lambda frame: frame.f_code is not record.__code__, frames))[::-1]


def _versions(tensors: list[torch.Tensor]) -> list[int]:
    return [0 if each.is_inference() else internals.version(each) for each in tensors]


def _is_plain(value: object) -> bool:
    tensor: Any = value
    is_own = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    if not is_own or internals.is_functorch_wrapped(tensor):
        return False
    is_special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    return tensor.layout == torch.strided and not is_special


def _variable(function: str) -> str:
    name = short_name(function).strip("_")
    return "part" if name == "getitem" else name


def _described(tensor: torch.Tensor, name: str) -> Tensor:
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
