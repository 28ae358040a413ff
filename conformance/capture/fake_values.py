"""Computing the `val`s that a pass has left missing or stale, in the graph's own fake mode."""

import copy
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import (
    compute_unbacked_bindings,
    free_unbacked_symbols,
    rebind_unbacked,
)

from conformance.data.plain import leaves
from conformance.torch_internals.modes import may_alias
from conformance.torch_internals.names import internals
from conformance.torch_internals.tensors import declared_type

Bindings = dict[Any, Any]
"""As in `unbacked_bindings`: each symbol that depends on data, and its path in the result."""

_KEYS = ("val", "example_value")
_UNKNOWN = object()


class FakeValues:
    """The values of one graph's nodes. Make it before the pass, which may drop them."""

    def __init__(self, graph: fx.Graph) -> None:
        metas = [node.meta for node in graph.nodes]
        # A graph that Dynamo captures for export has `val` too, but only on its inputs.
        counts = Counter(key for key in _KEYS for meta in metas if key in meta)
        self._key = max(counts, key=counts.__getitem__, default="")
        self._has_tensor_meta = any("tensor_meta" in meta for meta in metas)
        results = (node.meta.get(self._key) for node in graph.nodes if node.op != "placeholder")
        self._records_grad = any(getattr(val, "requires_grad", False) for val in results)
        values = (leaf for meta in metas for leaf in leaves(meta.get(self._key)))
        modes = filter(None, map(internals.maybe_get_fake_mode, values))
        self._mode = next(modes, None) or internals.FakeTensorMode()
        self._owner: Any = None  # of the graph that is being updated
        self._autocasts: list[ExitStack] = []
        self._from_tensor_meta: dict[fx.Node, Any] = {}  # where the graph has no `val`

    def update(
        self,
        graph: fx.Graph,
        owner: Any,
        suspects: Collection[fx.Node],
        former_inputs: Callable[[fx.Node], Any],
        former_bindings: Callable[[fx.Node], Bindings],
    ) -> None:
        """Compute the values of the `suspects`, and of the nodes whose inputs are now others.

        `former_inputs` gives a node's arguments as they were, with each node as its value.
        """
        if not (self._key or self._has_tensor_meta):
            return
        self._owner, changed = owner, set[fx.Node]()
        with self._faking() as stack:
            for node in graph.nodes:
                is_stale = node in suspects or (
                    not changed.isdisjoint(node.all_input_nodes)
                    and not _is_same_call(node, former_inputs(node), self._key)
                )
                if node.target in (internals.enter_autocast, internals.exit_autocast):
                    self._follow_autocast(node, stack)
                elif node.op in ("placeholder", "output"):
                    changed.update([node] if is_stale else ())
                elif is_stale and self._compute(node, former_bindings(node)):
                    changed.add(node)

    @contextmanager
    def _faking(self) -> Iterator[ExitStack]:
        with (
            mock.patch.object(self._mode, "allow_non_fake_inputs", True),
            torch.set_grad_enabled(self._records_grad),
            internals.python_dispatcher(),
            ExitStack() as autocasts,
        ):
            yield autocasts

    def _follow_autocast(self, node: fx.Node, stack: ExitStack) -> None:
        """Enter or leave a region as Dynamo's graph does, since that decides the dtypes in it."""
        if node.target is internals.exit_autocast:
            self._autocasts.pop().close()
        else:
            self._autocasts.append(stack.enter_context(ExitStack()))
            self._autocasts[-1].enter_context(torch.autocast(*node.args))

    def _value_of(self, node: fx.Node) -> Any:
        if self._key in node.meta:
            return node.meta[self._key]
        if node.op == "get_attr":
            return self._read_attribute(node)
        if node not in self._from_tensor_meta and hasattr(node.meta.get("tensor_meta"), "stride"):
            meta = node.meta["tensor_meta"]
            with self._mode:
                value = torch.empty_strided(meta.shape, meta.stride, dtype=meta.dtype)
            self._from_tensor_meta[node] = value
        return self._from_tensor_meta.get(node, _UNKNOWN)

    def _read_attribute(self, node: fx.Node) -> Any:
        held = attrgetter(node.target)(self._owner) if self._owner else None
        if isinstance(held, torch.Tensor) and not internals.is_fake(held):
            return self._mode.from_tensor(held, static_shapes=True)
        return held if isinstance(held, torch.Tensor | fx.GraphModule) else _UNKNOWN

    def _compute(self, node: fx.Node, former: Bindings) -> bool:
        """Bring one node's value up to date. Return whether that could be done."""
        inputs = {source: self._value_of(source) for source in node.all_input_nodes}
        if any(value is _UNKNOWN for value in inputs.values()):
            return False
        value = self._run(node, *fx.map_arg((node.args, node.kwargs), inputs.__getitem__))
        if value is _UNKNOWN or isinstance(value, fx.GraphModule):  # a subgraph has no value
            return False
        if node.op == "call_module" and describe(value) == describe(node.meta.get(self._key)):
            return False
        if self._mode.shape_env:
            self._bind(node, value, former, list(inputs.values()))
        if self._key:
            node.meta[self._key] = value
        else:
            self._from_tensor_meta[node] = value
        node.meta.pop("tensor_meta", None)
        if self._has_tensor_meta and isinstance(value, torch.Tensor):
            node.meta["tensor_meta"] = internals.extract_tensor_metadata(value)
        return True

    def _run(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        if node.op == "get_attr":
            return self._read_attribute(node)
        function = node.target
        try:
            if node.op == "call_module":  # a copy, as the call may write to the module's state
                with internals.FakeCopyMode(self._mode):
                    function = copy.deepcopy(attrgetter(function)(self._owner))
            elif node.op == "call_method":
                function, args = getattr(args[0], function), args[1:]
            with self._mode:
                return function(*args, **kwargs)
        except Exception as error:  # as an observer does, which branches on its input's data
            if self._mode.shape_env:
                self._mode.shape_env.pending_fresh_unbacked_symbols.clear()
            warnings.warn(
                f"keep_metadata leaves the value of the node {node.name} as it is, because on "
                f"fake tensors the op raises {type(error).__name__}",
                stacklevel=1,
            )
            return _UNKNOWN

    def _bind(self, node: fx.Node, value: Any, former: Bindings, inputs: list[Any]) -> None:
        """Give the symbols that arise in this value their former names, and note where they are."""
        shape_env = self._mode.shape_env
        node.meta.pop("unbacked_bindings", None)
        if not (former or shape_env.pending_fresh_unbacked_symbols):
            return
        fresh = compute_unbacked_bindings(shape_env, value) or {}
        by_path = {path: symbol for symbol, path in former.items()}
        node.meta["unbacked_bindings"] = {by_path[p]: p for p in fresh.values() if p in by_path}
        rebind_unbacked(shape_env, node, value)
        bindings = former | {by_path.get(path, symbol): path for symbol, path in fresh.items()}
        arising = _unbacked_symbols(value) - _unbacked_symbols(inputs)
        node.meta["unbacked_bindings"] = {s: path for s, path in bindings.items() if s in arising}
        if not node.meta["unbacked_bindings"]:
            del node.meta["unbacked_bindings"]


def _unbacked_symbols(value: Any) -> set[Any]:
    kinds = torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool
    found = (free_unbacked_symbols(leaf) for leaf in leaves(value) if isinstance(leaf, kinds))
    return {symbol for symbols in found for symbol in symbols}


def _is_same_call(node: fx.Node, former: Any, key: str) -> bool:
    """Whether the node's inputs are so much like its former ones that its value still holds."""
    if may_alias(node.target) or not key:  # a view must share the memory of its new base
        return False
    now = fx.map_arg((node.args, node.kwargs), lambda source: source.meta.get(key))
    return describe(now) == describe(former)


def describe(value: Any) -> list[object]:
    """List the types of the tensors in a value, and the text of all else in it."""
    return [declared_type(leaf) or str(leaf) for leaf in leaves(value)]
