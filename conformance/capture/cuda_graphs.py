"""Calling compiled kernels as a training loop does, so that their CUDA graphs are replayed."""

from typing import Any

import torch

from conformance.capture.compiling import Compilation
from conformance.capture.stages import StageRun
from conformance.eager.instance import Backward, Instance, overwrite
from conformance.torch_internals.tensors import inner_tensors

_STEPS = 3  # the first warms up, the second records, and the third replays


class ReplayedCompilation(Compilation):
    """Runs the `kernels` stage several times, so that its results are those of a replay."""

    _memory: dict[str, torch.Tensor] | None = None

    def run(self, stage: StageRun, backward: Backward | bool = True) -> None:
        if stage.name != "kernels":
            super().run(stage, backward)
            return
        self._memory = stage.capture.state_and_inputs().state()
        for _ in range(_STEPS):
            super().run(stage, backward)

    def _call(self, instance: Instance) -> Any:
        if self._memory is not None:
            _move_state(instance, self._memory)
        torch.compiler.cudagraph_mark_step_begin()
        return super()._call(instance)


def _move_state(instance: Instance, memory: dict[str, torch.Tensor]) -> None:
    """Move the instance's state into the memory of these tensors.

    A CUDA graph is recorded anew whenever a static input has moved.
    """
    for name, own in instance.state().items():
        overwrite(memory[name], own)
        for part, stored in zip(inner_tensors(own), inner_tensors(memory[name]), strict=True):
            part.data = stored.data
