"""What a call is inside of, from the live Python stack: modules, functions and `with` blocks."""

import ast
import inspect
from collections.abc import Iterator, Sequence
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch
from torch.fx import traceback as fx_traceback
from torch.utils import checkpoint

from conformance.data.annotations import split_annotation
from conformance.data.replay import Scope
from conformance.torch_internals.names import internals
from conformance.torch_internals.source_files import is_user_file

_MODULE_CALL = internals.called_module
_CHECKPOINT = inspect.unwrap(checkpoint.checkpoint).__code__


class Scopes:
    """Finds the scopes of a call. Grad mode and autocast count if they differ from the start."""

    def __init__(self, model: Any, device: str) -> None:
        modules = [*model.named_modules()] if isinstance(model, torch.nn.Module) else []
        plain = torch.nn.Module.__getattr__
        self.delegating = frozenset(p for p, m in modules if type(m).__getattr__ is not plain)
        self._paths = {id(module): path for path, module in modules}
        self._runs: dict[FrameType, int] = {}
        self._device = device
        self._grad, self._autocast = torch.is_grad_enabled(), self._autocast_now()

    def around(self, stack: Sequence[FrameType]) -> tuple[Scope, ...]:
        """Return the scopes of a call, given its stack with the outermost frame first."""
        scopes = list(self._called(stack))
        is_custom = any(each.kind == "autograd" for each in scopes)  # its forward has no gradients
        blocks = self._blocks(self._grad and not is_custom)
        return (*scopes, *(Scope("with", each) for each in blocks))

    def _called(self, stack: Sequence[FrameType]) -> Iterator[Scope]:
        awaits_forward = True  # a module's `forward` is part of the module's scope
        for frame in stack:
            code, run = frame.f_code, self._runs.setdefault(frame, len(self._runs))
            if code is _MODULE_CALL.code:
                module, awaits_forward = _MODULE_CALL.read(frame), True
                if path := self._paths.get(id(module), "module"):
                    yield Scope("module", path, type(module).__name__, run)
            elif name := _custom_function(code):
                yield Scope("autograd", name, run=run)
            elif code is _CHECKPOINT:
                yield Scope("checkpoint", "checkpointed", run=run)
            elif is_user_file(code.co_filename):
                if awaits_forward and code.co_name == "forward":
                    awaits_forward = False
                else:
                    yield Scope("function", code.co_name, run=run)

    def _blocks(self, grad: bool) -> Iterator[str]:
        """Yield the `with` expressions that set the current annotation, grad mode and autocast."""
        if annotation := split_annotation(fx_traceback.get_current_meta().get("custom"))[0]:
            items = (f"{key!r}: {_literal(text)}" for key, text in annotation.items())
            yield f"torch.fx.traceback.annotate({{{', '.join(items)}}})"
        if torch.is_grad_enabled() != grad:
            yield "torch.no_grad()" if grad else "torch.enable_grad()"
        if (autocast := self._autocast_now()) != self._autocast:
            yield f'torch.autocast("{self._device}", {autocast})'

    def _autocast_now(self) -> str:
        is_on = torch.is_autocast_enabled(self._device)
        return f"dtype={torch.get_autocast_dtype(self._device)}" if is_on else "enabled=False"


@cache
def _custom_function(code: CodeType) -> str | None:
    """Name the `autograd.Function` with this `forward`. Its `apply` may leave no frame."""
    classes = [torch.autograd.Function]
    for each in classes:
        classes += each.__subclasses__()
        if getattr(inspect.unwrap(each.forward), "__code__", None) is code:
            return str(each.__name__)
    return None


def _literal(text: str) -> str:
    """Return source code for an annotation's value. An object of the user's becomes a string."""
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return repr(text)
    return text
