"""Running what a flow has yielded without changing it: the flow goes on with it afterwards."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch

from conformance.torch_internals.fingerprints import fingerprint
from conformance.torch_internals.names import internals

_KINDS = ("parameter", "buffer", "attribute")


@dataclass
class StandIns:
    """A tensor to run with for each of the artifact's own, by `id`.

    One that the flow has left as it was gets the fresh instance's, so that a write to it is
    compared with eager's. Any other gets a copy.
    """

    fresh: dict[str, torch.Tensor]
    given: dict[int, tuple[str, ...]]  # the names of the tensors that the flow was given
    tensors: dict[int, torch.Tensor] = field(default_factory=dict)
    names: dict[int, tuple[str, ...]] = field(default_factory=dict)  # of the copies

    def of(self, own: Any, name: str = "") -> Any:
        """Return a tensor's stand-in, which is the same each time. Other values pass through."""
        if not isinstance(own, torch.Tensor):
            return own
        if id(own) not in self.tensors:
            self.tensors[id(own)] = self._stand_in(own, name)
        return self.tensors[id(own)]

    def unheld(self) -> set[str]:
        """Return the names of the model's tensors that stand in for none of the artifact's."""
        held = set(map(id, self.tensors.values()))
        return {name for name, tensor in self.fresh.items() if id(tensor) not in held}

    def copies(self) -> list[torch.Tensor]:
        """Return the stand-ins for the tensors that the artifact has, and the model does not."""
        return [tensor for tensor in self.tensors.values() if id(tensor) in self.names]

    def _stand_in(self, own: torch.Tensor, name: str) -> torch.Tensor:
        for candidate in (*self.given.get(id(own), ()), *_tails(name)):
            if candidate in self.fresh and fingerprint(own) == fingerprint(self.fresh[candidate]):
                return self.fresh[candidate]
        copy = own.detach().clone().requires_grad_(own.requires_grad)
        self.names[id(copy)] = (name,) if name else ()
        return copy


def _tails(name: str) -> Iterator[str]:
    """Yield the names that a tensor may have had in the model, longest first.

    A splitter puts its own names in front of a path, and export makes attributes buffers.
    """
    parts = name.partition(" ")[2].split(".")
    for start in range(len(parts)):
        yield from (f"{kind} {'.'.join(parts[start:])}" for kind in _KINDS)


@contextmanager
def using_stand_ins(root: torch.nn.Module, stand_ins: StandIns) -> Iterator[None]:
    """Swap the module's tensors for their stand-ins in this context.

    Afterwards each module has its own attributes again, whatever was assigned meanwhile.
    """
    with ExitStack() as stack:
        for path, module in root.named_modules():
            slots = (internals.own_parameters(module), internals.own_buffers(module), vars(module))
            for kind, slot in zip(_KINDS, slots, strict=True):
                own = {key: item for key, item in slot.items() if isinstance(item, torch.Tensor)}
                named = {key: f"{kind} {path}.{key}".replace(" .", " ") for key in own}
                swapped = {key: stand_ins.of(item, named[key]) for key, item in own.items()}
                stack.enter_context(mock.patch.dict(slot, swapped))
        yield
