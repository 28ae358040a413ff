"""The eager run's ops, linked by the tensors and the memory that they share."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, ref

import torch
from msgspec.structs import replace

from conformance.data.ops import is_uninitialised
from conformance.data.options import check_graph_size
from conformance.data.plain import Plain
from conformance.data.trace import EagerOp, Value
from conformance.data.values import same_values
from conformance.eager.counting import WATCHED_UNCOUNTED, NeedsCounting
from conformance.torch_internals.names import internals
from conformance.torch_internals.tensors import fingerprint, inner_tensors


@dataclass(eq=False, slots=True)
class _Memory:
    """Who has viewed and written one storage."""

    viewers: set[int] = field(default_factory=set)  # calls
    writers: set[int] = field(default_factory=set)  # calls
    writes: list[int] = field(default_factory=list)  # ops
    handed_back: bool = False  # by a call that had nothing to do, and may as well have copied


class TensorState(Plain, frozen=True):
    """What was last seen of one tensor."""

    tensor: ref[torch.Tensor]
    producer: int | None
    value: Value | None
    memory: _Memory
    writes: int  # to its memory, by then


class Dataflow:
    """Records eager's ops, with the producers of their inputs and the calls that alias them."""

    def __init__(self, is_counted: bool) -> None:
        self._is_counted = is_counted
        self.ops: list[EagerOp] = []
        self.aliases: dict[int, set[int]] = defaultdict(set)
        self._known: dict[int, TensorState] = {}  # by `id`, which a later tensor may get too
        self._memories: WeakKeyDictionary[object, _Memory] = WeakKeyDictionary()
        self._results: list[list[Value]] = []  # of each op
        self._by_result: dict[object, list[int]] = defaultdict(list)  # filled when it is needed
        self._indexed = 0

    def read(self, tensors: Sequence[torch.Tensor], call: int) -> list[TensorState]:
        """Return what is known of an op's inputs. Ask before it runs: it may overwrite them."""
        found = []
        for tensor in tensors:
            known, memory = self._recall(tensor) or self._learn(tensor, None), self._memory(tensor)
            if known.memory is not memory:  # its `data` was assigned
                known = replace(known, memory=memory)
            if known.writes < len(memory.writes):
                # Written through an alias since. A functional graph rebuilds the view here.
                self.aliases[call] |= memory.viewers | memory.writers
                found.append(replace(known, value=None))
                known = self._look_at(tensor, memory.writes[-1])
            found.append(known)
        return found

    def has_seen(self, tensor: torch.Tensor) -> bool:
        return any(map(self._recall, inner_tensors(tensor)))

    def was_handed_back(self, tensor: torch.Tensor) -> bool:
        """Whether a call that ran no op returned this memory, and may as well have copied it."""
        return self._memory(tensor).handed_back

    def record(
        self,
        op: str,
        step: int,
        inputs: Sequence[TensorState],
        results: Sequence[torch.Tensor],
        written: Sequence[torch.Tensor] = (),
        *,
        dispatched: bool = True,
    ) -> None:
        """Add an op that has run, with the fingerprints of its results."""
        index = len(self.ops)
        check_graph_size(index + 1)
        if index == WATCHED_UNCOUNTED and not self._is_counted:
            raise NeedsCounting
        for tensor in written:
            self._memory(tensor).writes.append(index)
        for tensor in () if dispatched else results:
            self._memory(tensor).handed_back = True
        values = [] if is_uninitialised(op) else self.adopt(index, results)
        forwards = bool(values) and any(
            known.value and same_values(known.value, values[0]) for known in inputs
        )
        # A functional graph follows a write through a view with the new value of its base.
        bases = [fingerprint(each) for each in map(internals.base, written) if each is not None]
        producers = {each.producer: None for each in inputs if each.producer is not None}
        results_and_bases = (*values, *filter(None, bases))
        self.ops.append(
            EagerOp(op, step, tuple(producers), results_and_bases, forwards, dispatched)
        )
        self._results.append(values)

    def adopt(self, producer: int, results: Sequence[torch.Tensor]) -> list[Value]:
        """Make an op the producer of these tensors, and return their fingerprints."""
        return [value for each in results if (value := self._learn(each, producer).value)]

    def ops_with_results(self, op: str, results: Sequence[torch.Tensor]) -> list[int]:
        """Return the recorded ops of this name that gave exactly these results, latest first."""
        for index in range(self._indexed, len(self.ops)):
            self._by_result[self.ops[index].op, tuple(self._results[index])].append(index)
        self._indexed = len(self.ops)
        values = tuple(filter(None, map(fingerprint, results)))
        return self._by_result.get((op, values), [])[::-1]

    def track_memory(
        self,
        call: int,
        inputs: Sequence[TensorState],
        results: Sequence[torch.Tensor],
        written: Sequence[torch.Tensor],
    ) -> None:
        """Note the memory that a forward call writes or views."""
        for memory in map(self._memory, written):
            memory.writers.add(call)
            if memory.viewers:
                self.aliases[call] |= memory.viewers
        if not written:
            read = [each.memory for each in inputs]
            for memory in map(self._memory, results):
                if memory in read:
                    memory.viewers.add(call)

    def track_returned(self, tensors: Sequence[torch.Tensor]) -> None:
        """Link the calls that view or write returned memory, if any has written it.

        A functional graph ends by rebuilding the returned views of any memory that it wrote.
        """
        for memory in (each for each in map(self._memory, tensors) if each.writers):
            for call in memory.viewers:
                self.aliases[call] |= memory.viewers | memory.writers

    def _recall(self, tensor: torch.Tensor) -> TensorState | None:
        known = self._known.get(id(tensor))
        return known if known and known.tensor() is tensor else None

    def _learn(self, tensor: torch.Tensor, producer: int | None) -> TensorState:
        known = self._known[id(tensor)] = self._look_at(tensor, producer)
        return known

    def _look_at(self, tensor: torch.Tensor, producer: int | None) -> TensorState:
        memory = self._memory(tensor)
        return TensorState(ref(tensor), producer, fingerprint(tensor), memory, len(memory.writes))

    def _memory(self, tensor: torch.Tensor) -> _Memory:
        try:
            with internals.no_torch_function():
                storage = tensor.untyped_storage()
        except (RuntimeError, NotImplementedError):  # sparse and batched tensors have none
            return _Memory()
        memory = self._memories.get(storage)
        if memory is None:
            memory = self._memories[storage] = _Memory()
        return memory
