"""Calling compiled kernels as a training loop does, so that their CUDA graphs are replayed."""

from typing import Any

import torch

from conformance.eager.instance import Backward, Instance
from conformance.pipelines._compiling import Compilation
from conformance.pipelines.recording.stages import StageRun
from conformance.torch_internals.tensors import inner_tensors

_STEPS = 3  # the first warms up, the second records, and the third replays


class ReplayedCompilation(Compilation):
    """Runs the `kernels` stage several times, so that its results are those of a replay."""

    _holder: torch.nn.Module | None = None

    def run(self, stage: StageRun, backward: Backward | bool = True) -> None:
        if stage.name != "kernels":
            super().run(stage, backward)
            return
        self._holder = stage.capture.instance().model
        for _ in range(_STEPS):
            super().run(stage, backward)

    def _call(self, instance: Instance) -> Any:
        if self._holder is not None:
            _move_state(instance, self._holder)
        torch.compiler.cudagraph_mark_step_begin()
        return super()._call(instance)


def _move_state(instance: Instance, holder: torch.nn.Module) -> None:
    """Move the instance's state into the holder's memory.

    A CUDA graph is recorded anew whenever a static input has moved.
    """
    held = instance.held_by(holder)
    for own, stored in zip(instance.state().values(), held.state().values(), strict=True):
        for part, memory in zip(inner_tensors(own), inner_tensors(stored), strict=True):
            part.data = memory.data
