"""The eager run's ops with their results, and the calls that view and write the same memory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, ref

import torch

from conformance.data.ops import is_uninitialised
from conformance.data.trace import EagerOp, Value
from conformance.torch_internals.fingerprints import fingerprint
from conformance.torch_internals.names import internals
from conformance.torch_internals.tensors import inner_tensors


@dataclass(eq=False, slots=True)
class Memory:
    """Who has viewed and written one storage."""

    viewers: set[int] = field(default_factory=set)  # calls
    writers: set[int] = field(default_factory=set)  # calls
    writes: int = 0
    handed_back: bool = False  # by a call that had nothing to do, and may as well have copied


class Dataflow:
    """Records eager's ops, and the calls that alias each other's tensors."""

    def __init__(self) -> None:
        self.ops: list[EagerOp] = []
        self.aliases: dict[int, set[int]] = defaultdict(set)
        # Each tensor, and the writes to its memory when it was last seen. A later tensor may get
        # the same `id`.
        self._seen: dict[int, tuple[ref[torch.Tensor], int]] = {}
        self._memories: WeakKeyDictionary[object, Memory] = WeakKeyDictionary()
        self._results: list[list[Value]] = []  # of each op
        self._by_result: dict[object, list[int]] = defaultdict(list)  # filled when it is needed
        self._indexed = 0

    def read(self, tensors: Sequence[torch.Tensor], call: int) -> list[Memory]:
        """Note that a call reads these tensors, and return their memory. Ask before it runs."""
        memories = list(map(self._find_memory, tensors))
        for tensor, memory in zip(tensors, memories, strict=True):
            writes = self._recall_writes(tensor)
            if writes is not None and writes < memory.writes:
                # Written through an alias since. A functional graph rebuilds the view here.
                self.aliases[call] |= memory.viewers | memory.writers
            self._seen[id(tensor)] = ref(tensor), memory.writes
        return memories

    def has_seen(self, tensor: torch.Tensor) -> bool:
        return any(self._recall_writes(part) is not None for part in inner_tensors(tensor))

    def was_handed_back(self, tensor: torch.Tensor) -> bool:
        """Whether a call that ran no op returned this memory, and may as well have copied it."""
        return self._find_memory(tensor).handed_back

    def record(
        self,
        op: str,
        step: int,
        results: Sequence[torch.Tensor],
        written: Sequence[torch.Tensor] = (),
        *,
        dispatched: bool = True,
    ) -> None:
        """Add an op that has run, with the fingerprints of its results."""
        for tensor in written:
            self._find_memory(tensor).writes += 1
        for tensor in () if dispatched else results:
            self._find_memory(tensor).handed_back = True
        results = () if is_uninitialised(op) else results
        self.note_results(results)
        values = _fingerprint_all(results)
        # A functional graph follows a write through a view with the new value of its base.
        bases = [base for base in map(internals.base, written) if base is not None]
        self.ops.append(EagerOp(op, step, (*values, *_fingerprint_all(bases)), dispatched))
        self._results.append(values)

    def note_results(self, results: Sequence[torch.Tensor]) -> None:
        """Note that these tensors have just been computed, after all writes so far."""
        for tensor in results:
            self._seen[id(tensor)] = ref(tensor), self._find_memory(tensor).writes

    def find_ops(self, op: str, results: Sequence[torch.Tensor]) -> list[EagerOp]:
        """Return the recorded ops of this name that gave exactly these results, latest first."""
        for index in range(self._indexed, len(self.ops)):
            self._by_result[self.ops[index].op, tuple(self._results[index])].append(index)
        self._indexed = len(self.ops)
        indices = self._by_result.get((op, tuple(_fingerprint_all(results))), [])
        return [self.ops[index] for index in reversed(indices)]

    def track_memory(
        self,
        call: int,
        read: Sequence[Memory],
        results: Sequence[torch.Tensor],
        written: Sequence[torch.Tensor],
    ) -> None:
        """Note the memory that a forward call writes or views."""
        for memory in map(self._find_memory, written):
            memory.writers.add(call)
            if memory.viewers:
                self.aliases[call] |= memory.viewers
        if not written:
            for memory in map(self._find_memory, results):
                if memory in read:
                    memory.viewers.add(call)

    def track_returned(self, tensors: Sequence[torch.Tensor]) -> None:
        """Link the calls that view or write returned memory, if any has written it.

        A functional graph ends by rebuilding the returned views of any memory that it wrote.
        """
        for memory in map(self._find_memory, tensors):
            for call in memory.viewers if memory.writers else ():
                self.aliases[call] |= memory.viewers | memory.writers

    def _recall_writes(self, tensor: torch.Tensor) -> int | None:
        """Return the writes to a tensor's memory when it was last seen. None if it never was."""
        reference, writes = self._seen.get(id(tensor), (None, 0))
        return writes if reference and reference() is tensor else None

    def _find_memory(self, tensor: torch.Tensor) -> Memory:
        try:
            with internals.no_torch_function():
                storage = tensor.untyped_storage()
        except (RuntimeError, NotImplementedError):  # sparse and batched tensors have none
            return Memory()
        memory = self._memories.get(storage)
        if memory is None:
            memory = self._memories[storage] = Memory()
        return memory


def _fingerprint_all(tensors: Sequence[torch.Tensor]) -> list[Value]:
    return [value for value in map(fingerprint, tensors) if value]
