"""The ways in which torch makes a graph for its caller: export, the tracers, Dynamo and loading."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import fx
from torch.fx.experimental.proxy_tensor import PythonKeyTracer

from conformance.capture.lineage.culprits import code_of
from conformance.capture.lineage.editors import Editors
from conformance.torch_internals.hooks import Hook
from conformance.torch_internals.meta_access import Switch
from conformance.torch_internals.names import Internals
from conformance.torch_internals.precompiled import Compiled, compiled_with
from conformance.torch_internals.source_files import is_user_file, is_users_code
from conformance.torch_internals.stacks import walk_outwards

_PATTERN_MATCHERS = ("_inductor/pattern_matcher.py", "fx/subgraph_rewriter.py")


@dataclass(frozen=True)
class Traced:
    """A graph that torch has made, and is about to give to its caller."""

    how: str  # `export_strict`, `export_nonstrict`, `make_fx`, `symbolic` or `dynamo`
    result: Any  # an ExportedProgram or a GraphModule
    model: Any  # what was traced
    inputs: Any = ()
    records_stack_traces: bool = True


class Tracers(ABC):
    """Hooks the tracers, and reports each graph that one makes on the word of the user's code.

    What torch traces while it is in control, such as a subgraph, is its own scratch. So is a
    pattern's template.
    """

    def __init__(self, editors: Editors, *, all_threads: bool = False) -> None:
        self.editors = editors
        self.users_turn = Switch(all_threads)  # the user's code is in control, and not torch's
        self.is_users_frame = Switch(False)  # Dynamo is compiling a frame for the user's code

    @abstractmethod
    def on_traced(self, traced: Traced) -> None:
        """Take a new graph, before the caller can change it."""

    def call_backend(self, call: Callable[[], Any], module: Any, backend: Compiled) -> Any:
        """Let a backend compile a graph of Dynamo's, which `on_traced` has had."""
        with self.handing_to(user=True):
            return call()

    @contextmanager
    def handing_to(self, *, user: bool) -> Iterator[None]:
        """Note that the user's code, or else torch's, is in control in this context."""
        with self.users_turn.set_to(user), self.editors.switched(user):
            yield

    def hooks(self) -> Iterator[Hook]:
        yield Internals.export, self._export
        yield Internals.trace, self._trace_symbolically
        yield Internals.make_fx, self._make_fx
        yield Internals.enter_dynamo, self.enter_dynamo
        yield Internals.capture_whole_frame, self.enter_dynamo
        yield Internals.call_user_compiler, self._call_user_compiler

    def _is_wanted(self, model: Any) -> bool:
        """Whether tracing this is the user's wish, and not a step in matching a pattern."""
        if not self.users_turn.is_on:
            return False
        code = code_of(getattr(type(model), "forward", model))
        is_toolchains = code and is_user_file(code.co_filename) > is_users_code(code.co_filename)
        files = (frame.f_code.co_filename for frame in walk_outwards(sys._getframe()))
        return not (is_toolchains or any(file.endswith(_PATTERN_MATCHERS) for file in files))

    def _export(self, export: Any, /, model: Any, *inputs: Any, **options: Any) -> Any:
        is_wanted = self._is_wanted(model)
        with self.handing_to(user=False):
            exported = export(model, *inputs, **options)
            if is_wanted:
                how = "export_strict" if options.get("strict", True) else "export_nonstrict"
                self.on_traced(Traced(how, exported, model, inputs[:2]))
        return exported

    def _trace_symbolically(
        self, trace: Any, /, tracer: fx.Tracer, root: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if isinstance(tracer, PythonKeyTracer) or not self._is_wanted(root):
            return trace(tracer, root, *args, **kwargs)
        with self.handing_to(user=False):
            graph = trace(tracer, root, *args, **kwargs)
            module = fx.GraphModule(tracer.root, graph)
            self.on_traced(Traced("symbolic", module, root, (), tracer.record_stack_traces))
            graph.owning_module = None  # as the tracer left it
        return graph

    def _make_fx(self, trace: Any, /, tracer: Any, function: Any, *inputs: Any) -> Any:
        if not self._is_wanted(function):
            return trace(tracer, function, *inputs)
        with self.handing_to(user=False):
            module = trace(tracer, function, *inputs)
            self.on_traced(Traced("make_fx", module, function, inputs))
        return module

    def enter_dynamo(self, compile_: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self.is_users_frame.set_to(self.users_turn.is_on), self.handing_to(user=False):
            return compile_(*args, **kwargs)

    def _call_user_compiler(self, compile_: Any, /, output: Any, module: Any, inputs: Any) -> Any:
        call = partial(compile_, output, module, inputs)
        if not self.is_users_frame.is_on:
            return call()
        backend = compiled_with(output.compiler_fn)
        self.on_traced(Traced("dynamo", module, backend, inputs))
        return self.call_backend(call, module, backend)
