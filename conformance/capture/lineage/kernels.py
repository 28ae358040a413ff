"""Which post-grad nodes each of Inductor's kernels computes, observed as it is built.

Inductor keeps its own account, `origins`, which is what is under test. Ours goes in three steps:

1. Lowering a node makes loops, or operations such as an extern call. Each belongs to that node.
2. A loop that is not stored is inlined into its readers. When the scheduler traces an operation's
   body, we see which of those loops run.
3. The scheduler marks the operations that it has put into a kernel, and then labels the kernel's
   call with its key in the mappings.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace
from torch import fx

from conformance.data.plain import leaves
from conformance.data.trace import KernelMap, Launch
from conformance.torch_internals.hooks import Hook
from conformance.torch_internals.names import Internals, internals

Place = tuple[str, ...]
"""The name of a node, followed by that of the node in its subgraph which is being lowered."""


class Launches:
    """Watches Inductor lower and schedule one graph."""

    def __init__(self) -> None:
        self._lowering: Place = ()
        self._lowered: set[str] = set()
        self._lazy: set[str] = set()
        # By `id`, with the object itself so that it lives on: Inductor's IR compares by value.
        self._makers: dict[int, tuple[Any, Place]] = {}
        self._stored: set[int] = set()  # the loops that an operation stores
        self._inlined: dict[int, set[Place]] = defaultdict(set)  # by an operation's `id`
        self._tracing: Any = None  # the operation whose body is being traced
        self._scheduled: list[Any] = []  # the operations of the next kernel
        self._extern: Any = None  # the extern operation whose call is being written
        self._launches: list[Launch] = []

    def hooks(self) -> Iterator[Hook]:
        yield Internals.lower_node, self._lower_node
        yield Internals.make_loops, self._make_loops
        yield Internals.add_operation, self._add_operation
        yield Internals.inline_loops, self._inline_loops
        yield Internals.trace_body, self._trace_body
        yield Internals.schedule, self._schedule
        yield Internals.call_extern, self._call_extern
        yield Internals.label_launch, self._label_launch

    def added_to(self, kernels: KernelMap) -> KernelMap:
        """Return Inductor's account of a graph's kernels, with what was observed of them."""
        computed = {
            name for launch in self._launches for place in launch.computes for name in place
        }
        config = internals.inductor_config
        return replace(
            kernels,
            launches=tuple(self._launches),
            without_code=tuple(sorted(self._lowered - computed)),
            lazy=tuple(sorted(self._lazy)),
            named_by_op={config.cpp.descriptive_names, config.triton.descriptive_names}
            == {"original_aten"},
        )

    def _lower_node(self, lower: Any, /, lowering: Any, n: fx.Node) -> Any:
        self._lowered.add(n.name)
        self._lowering += (n.name,)
        try:
            result = lower(lowering, n)
        finally:
            self._lowering = self._lowering[:-1]
        lowered = [_unboxed(leaf) for leaf in leaves(result)]
        buffers = [value for value in lowered if isinstance(value, internals.Buffer)]
        # `empty` gives its buffer other loops after it has stored it.
        self._stored.update(id(getattr(buffer, "data", None)) for buffer in buffers)
        if len(buffers) < len(lowered):
            self._lazy.add(n.name)
        return result

    def _make_loops(self, initialise: Any, /, loops: Any) -> None:
        initialise(loops)
        self._made(loops)

    def _add_operation(self, add: Any, /, lowering: Any, op: Any) -> Any:
        self._made(op)
        self._stored.add(id(getattr(op, "data", None)))
        return add(lowering, op)

    def _made(self, thing: Any) -> None:
        if self._lowering:
            self._makers[id(thing)] = thing, self._lowering

    def _maker(self, thing: Any) -> set[Place]:
        return {self._makers[id(thing)][1]} if id(thing) in self._makers else set()

    def _inline_loops(self, make_loader: Any, /, loops: Any) -> Any:
        load = make_loader(loops)
        # A stored constant is inlined too, but it has a kernel of its own to be mapped to.
        # The operation that stores these loops loads them too, and does compute what they inline.
        if id(loops) in self._stored and loops is not getattr(self._tracing, "data", None):
            return partial(self._while_tracing, None, load)

        def load_and_note(*args: Any, **kwargs: Any) -> Any:
            if self._tracing is not None:
                self._inlined[id(self._tracing)] |= self._maker(loops)
            return load(*args, **kwargs)

        return load_and_note

    def _trace_body(self, trace: Any, /, operation: Any) -> Any:
        return self._while_tracing(operation, trace, operation)

    def _while_tracing(self, operation: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer, self._tracing = self._tracing, operation
        try:
            return function(*args, **kwargs)
        finally:
            self._tracing = outer

    def _schedule(self, mark_run: Any, /, scheduled: Any) -> Any:
        if not scheduled.node.is_no_op():
            self._scheduled.append(scheduled.node)
        return mark_run(scheduled)

    def _call_extern(self, call: Any, /, scheduler: Any, scheduler_node: Any) -> Any:
        waiting, self._scheduled = self._scheduled, []
        outer, self._extern = self._extern, scheduler_node.node
        try:
            return call(scheduler, scheduler_node)
        finally:
            name = getattr(scheduler_node.node, "python_kernel_name", None)
            if self._scheduled and name:  # without a name it is no kernel, as an assertion is not
                self._launch(name, None)
            self._scheduled, self._extern = waiting, outer

    def _label_launch(
        self, label: Any, /, wrapper: Any, kernel_name: str, handle: Any = None
    ) -> Any:
        self._launch(kernel_name, None if handle is None else f"{kernel_name}:{handle}")
        return label(wrapper, kernel_name, handle)

    def _launch(self, kernel: str, key: str | None) -> None:
        # A `cond` is scheduled before the kernels of its branches, and is no part of the first.
        operations = [op for op in self._scheduled if op is not self._extern] or self._scheduled
        self._scheduled = []
        inlined = (self._inlined[id(operation)] for operation in operations)
        computed = sorted(set().union(*inlined, *map(self._own_nodes, operations)))
        origins = sorted({node.name for operation in operations for node in operation.origins})
        self._launches.append(Launch(kernel, key, tuple(computed), tuple(origins)))

    def _own_nodes(self, operation: Any) -> set[Place]:
        # Loops are stored when a reader needs them, which may be while a later node is lowered.
        return self._maker(getattr(operation, "data", None)) or self._maker(operation)


def _unboxed(lowered: Any) -> Any:
    return _unboxed(lowered.data) if isinstance(lowered, internals.MutableBox) else lowered
