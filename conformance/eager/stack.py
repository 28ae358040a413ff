"""Where in a model the running code is: its lines, modules and checkpoints, from Python's stack."""

import sys
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import Any, Literal

import torch
from torch.fx import traceback as fx_traceback
from torch.utils import checkpoint

from conformance.data.annotations import split_annotation
from conformance.data.trace import Frame, ModuleCall, Step
from conformance.eager.instance import execute
from conformance.eager.python_events import is_ours
from conformance.torch_internals import control_flow
from conformance.torch_internals.names import internals
from conformance.torch_internals.source_files import frame_at, implements_ops, is_user_file

_MODULE_CALL = internals.called_module
_CHECKPOINT = internals.checkpoint_context

FrameKind = Literal["module", "checkpoint", "user", "library"]


def walk_stack() -> Iterator[tuple[FrameKind, FrameType]]:
    """Yield the frames inside `execute`, innermost first, each after what it is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (code := frame.f_code) is not execute.__code__:
        if code is _MODULE_CALL.code:
            yield "module", frame
        elif code is _CHECKPOINT.code:
            yield "checkpoint", frame
        else:
            yield "user" if is_user_file(code.co_filename) else "library", frame
        frame = frame.f_back


def is_importing() -> bool:
    """Whether the model is inside an import, whose thousands of lines no node comes from."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not execute.__code__:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


class ModelStack:
    """Reads the stack of one execution of a model."""

    def __init__(self, model: Any) -> None:
        modules = model.named_modules() if isinstance(model, torch.nn.Module) else ()
        self.paths = {id(module): path for path, module in modules}
        self._module_calls: Counter[int] = Counter()
        self._began_without_grad: dict[int, bool] = {}  # by the `id` of a checkpoint's frame

    def enter(self, frame: FrameType) -> bool:
        """Note that a function begins, and return whether it is the call of a submodule."""
        if frame.f_code is _CHECKPOINT.code:
            self._began_without_grad[id(frame)] = not torch.is_grad_enabled()
        if frame.f_code is not _MODULE_CALL.code:
            return False
        module = id(_MODULE_CALL.read(frame))
        self._module_calls[module] += 1
        return bool(self.paths.get(module))

    def read_module_call(self, frame: FrameType) -> ModuleCall:
        """Describe the call in a frame of the kind `module`. The root's has the path ""."""
        module = _MODULE_CALL.read(frame)
        index = max(self._module_calls[id(module)] - 1, 0)
        return ModuleCall(self.paths.get(id(module)), type(module).__name__, index)

    def read_step(self, call: int, function: str, custom_function: int | None = None) -> Step:
        """Make a forward step for the place that is running now."""
        frames: list[Frame] = []
        modules: list[ModuleCall] = []
        checkpoints: list[FrameType] = []
        chain: list[str] = []
        is_control_flow = False
        for kind, frame in walk_stack():
            file, name = frame.f_code.co_filename, frame.f_code.co_name
            if kind == "module":
                if (module := self.read_module_call(frame)).path != "":
                    modules.append(module)
            elif kind == "checkpoint":
                checkpoints.append(frame)
            elif kind == "user":
                if implements_ops(file, name):
                    frames.clear()
                else:
                    frames.append(frame_at(file, frame.f_lineno, name))
            elif not frames and not is_ours(file):
                chain.append(name)
            elif not frames and not modules:
                is_control_flow |= file == control_flow.__file__
        return Step(
            call=call,
            phase="forward",
            function=function,
            frames=tuple(reversed(frames)),
            annotation=split_annotation(fx_traceback.get_current_meta().get("custom"))[0],
            modules=tuple(reversed(modules)),
            custom_function=custom_function,
            chain=tuple(chain),
            checkpoint=self._read_region(checkpoints) if checkpoints else None,
            is_control_flow=is_control_flow,
        )

    def _read_region(self, checkpoints: list[FrameType]) -> Literal["whole", "selective"] | None:
        """Return the kind of the innermost of these checkpoints, if any of them can recompute.

        One that begins under `no_grad` only calls its function. The mode that an op runs in does
        not tell, as a reentrant checkpoint turns gradients off itself.
        """
        if all(self._began_without_grad.get(id(frame)) for frame in checkpoints):
            return None
        is_plain = _CHECKPOINT.read(checkpoints[0]) is checkpoint.noop_context_fn
        return "whole" if is_plain else "selective"
