"""The eager run, watched: the true line, annotation and module of every op, and its values.

Nothing here reads FX metadata. Lines and modules come from the live Python stack.
"""

import inspect
import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from types import BuiltinFunctionType, FrameType, MethodDescriptorType
from typing import Any

import torch
from msgspec.structs import replace

from conformance.data.options import check_graph_size
from conformance.data.trace import Phase, Step, Value, Witness
from conformance.eager.dataflow import Dataflow
from conformance.eager.instance import Execution, Instance, call_model, execute, numbered_tensors
from conformance.eager.python_events import hooks_for
from conformance.eager.stack import ModelStack, is_importing
from conformance.torch_internals.autograd import (
    Engine,
    hearing_policies,
    inside_recomputation,
    next_seq_nr,
)
from conformance.torch_internals.control_flow import plain_control_flow
from conformance.torch_internals.distributed import wait_for_collective
from conformance.torch_internals.fingerprints import fingerprint
from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.modes import (
    AtenOps,
    TorchCalls,
    call_name,
    op_name,
    tensors_in,
    tracing_fakes,
    written_by,
)
from conformance.torch_internals.names import Internals, internals
from conformance.torch_internals.tensors import is_static

_WATCHED_UNCOUNTED = 20_000  # ops, after which a model is counted before it is watched any further


class NeedsCounting(BaseException):
    """Ends a watched run that has grown long. No `except Exception` of the model's catches it."""


def require_small_enough(instance: Instance) -> None:
    """Run the model forward and backward, and raise an InputError once it runs too many ops."""
    counter = itertools.count(1)

    def count(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        check_graph_size(next(counter))
        return op(*args, **kwargs)

    with plain_control_flow(), AtenOps(count):
        execute(instance, call_model, torch.autograd.backward)


def list_random_draws(instance: Instance) -> list[tuple[str, list[torch.Size]]]:
    """Run the model forward, and list each op that drew random numbers, with its shapes."""
    draws = []

    def note(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()):
            return op(*args, **kwargs)
        generators, result = _read_generators(), op(*args, **kwargs)
        if _read_generators() != generators:  # attention has the tag with no dropout too
            draws.append((op_name(op), [tensor.shape for tensor in tensors_in(result)]))
        return result

    with plain_control_flow(), AtenOps(note):
        execute(instance, call_model, None)
    return draws


def _applies_function(builtin: Any) -> bool:
    """Whether it is `Function.apply`, which makes an autograd node but which no mode sees."""
    return builtin.__name__ == "apply" and isinstance(
        getattr(builtin, "__self__", None), torch.autograd.function.FunctionMeta
    )


def _read_generators() -> list[bytes]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *on_gpus)]


class Watcher:
    """Watches the executions of one case, and sums them up as a `Witness`."""

    def __init__(self, *, is_counted: bool = True) -> None:
        self._steps: list[Step] = []
        self._lines: dict[object, tuple[int, Step]] = {}
        self._visits: dict[tuple[int, int], None] = {}
        self._dataflow = Dataflow()
        self._is_counted = is_counted
        self._touched: dict[str, bool] = defaultdict(bool)  # by the name of a tensor of the model
        self._named: dict[str, list[Value]] = defaultdict(list)
        self._module_names: dict[str, str] = {}
        self._model_type: str | None = None
        self._stack = ModelStack(None)
        self._identities: dict[int, tuple[str, ...]] = {}
        self._reads: dict[int, set[str]] = defaultdict(set)  # by call
        self._policies: dict[int, set[tuple[str, str]]] = defaultdict(set)  # by call
        self._call_of_seq_nr: dict[int, int] = {}
        self._backward_steps: dict[object, int] = {}
        self._applying: list[int | None] = []  # the step of each running Function.apply
        self._engine = Engine()
        self._hooks = hooks_for(self)
        self._function: str | None = None  # the torch call that is running
        self._step: int | None = None  # its step, once it needs one
        self._inner: set[str] = set()  # the functions and ops that it has called so far
        self._in_backward = False
        self._backward_caller: int | None = None  # the model's own call that is running a backward
        self._hook_call: int | None = None  # the `register_hook` whose hook is running
        self._static_inputs: set[str] = set()
        self.traits: set[str] = set()
        self.draws_random_numbers = False

    def watch(self, instance: Instance) -> Execution:
        """Execute the instance forward and backward, and record every op and line."""
        self._stack = ModelStack(instance.model)
        self._learn_modules(instance.model)
        state, self._identities = instance.state(), instance.identities()
        self._static_inputs |= {name for name, arg in instance.inputs().items() if is_static(arg)}
        with plain_control_flow(), torch.autograd.set_multithreading_enabled(False):
            execution = execute(instance, self._forward, self._backward)
        self._name_values(execution)
        for name, tensor in state.items():
            self._touched[name] |= self._dataflow.has_seen(tensor)
        return execution

    def unread_attributes(self) -> set[str]:
        """Return the names of the tensor attributes that no op has touched."""
        return {
            name
            for name, seen in self._touched.items()
            if name.startswith("attribute") and not seen
        }

    def was_handed_back(self, tensor: torch.Tensor) -> bool:
        return self._dataflow.was_handed_back(tensor)

    def witness(self) -> Witness:
        """Return all that was watched, as plain data."""
        return Witness(
            steps=tuple(map(self._complete, self._steps)),
            ops=tuple(self._dataflow.ops),
            lines=tuple(step for _, step in self._lines.values()),
            visits=tuple(self._visits),
            module_names=self._module_names,
            model_type=self._model_type,
            static_inputs=tuple(sorted(self._static_inputs)),
            named_values={name: tuple(values) for name, values in self._named.items()},
        )

    def _complete(self, step: Step) -> Step:
        """Add to a step what was learnt about its call after it began."""
        return replace(
            step,
            aliases=tuple(sorted(self._dataflow.aliases.get(step.call, ()))),
            reads=tuple(sorted(self._reads.get(step.call, ()))),
            policies=tuple(sorted(self._policies.get(step.call, ()))),
        )

    def _learn_modules(self, model: Any) -> None:
        if isinstance(model, torch.nn.Module):
            self._model_type = type(model).__name__
            for path, module in model.named_modules(remove_duplicate=False):
                self._module_names[path] = self._stack.paths[id(module)]

    def _name_values(self, execution: Execution) -> None:
        named = {
            **numbered_tensors("output", execution.outputs),
            **{f"tangent of {name}": tangent for name, tangent in execution.tangents.items()},
            **{f"gradient of {name}": grad for name, grad in (execution.gradients or {}).items()},
        }
        for name, tensor in named.items():
            if tensor is not None and (value := fingerprint(tensor)):
                self._named[name].append(value)

    def _forward(self, instance: Instance) -> Any:
        generators, pythons = _read_generators(), random.getstate()
        with (
            TorchCalls(self._on_torch_call),
            AtenOps(self._on_op),
            hearing_policies(self._on_policy),
            hooked((Internals.run_backward, self._inner_backward)),
            self._hooks.installed(builtins=True),
        ):
            outputs = call_model(instance)
        self.draws_random_numbers |= _read_generators() != generators
        if random.getstate() != pythons:
            self.traits.add("python-random")
        returned = list(numbered_tensors("output", outputs).values())
        self._dataflow.track_returned(returned)
        if any(map(internals.is_wrapper_subclass, returned)):
            self.traits.add("subclass-output")
        return outputs

    def _backward(self, roots: list[torch.Tensor], tangents: list[torch.Tensor]) -> None:
        self._engine.watch(root.grad_fn for root in roots)
        self._in_backward = True
        try:
            with AtenOps(self._on_op), self._hooks.installed(builtins=False):
                torch.autograd.backward(roots, tangents)
        finally:
            self._in_backward = False

    def _inner_backward(self, run: Any, /, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Hook autograd's engine, for a backward that the model runs within its own call."""
        if self._in_backward or tracing_fakes():
            return run(outputs, *args, **kwargs)
        self._engine.watch(getattr(output, "grad_fn", None) for output in outputs)
        self._backward_caller = self._forward_step(self._function or "grad")
        self._in_backward = True
        try:
            return run(outputs, *args, **kwargs)
        finally:
            self._in_backward, self._backward_caller = False, None

    # Steps: the place in the model that is running.

    def _read_step(self, function: str) -> Step:
        """Make a forward step for the place that is running now, from the Python stack."""
        custom_function = self._applying[0] if self._applying else None
        return self._stack.read_step(len(self._steps), function, custom_function)

    def _add(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._steps) - 1

    def _forward_step(self, op: str) -> int:
        """Return the step of the torch call that is running, which is added for its first op."""
        if self._function is None:
            return self._add(self._read_step(op))
        if self._step is None:
            self._step = self._add(self._read_step(self._function))
        return self._step

    def _in_backward_of(self, call: int, phase: Phase) -> Step:
        """Make a backward step from its forward call's. Only a custom `backward` adds lines."""
        forward, here = self._steps[call], self._read_step("")
        caller = self._backward_caller
        outside = 0 if caller is None else len(self._steps[caller].frames)
        return replace(
            forward,
            phase=phase,
            caller=caller,
            frames=forward.frames + here.frames[outside:],
            annotation={} if phase == "accumulation" else here.annotation | forward.annotation,
        )

    def _backward_step(self) -> int | None:
        """Return the step of the autograd node that is running, if its forward call was seen."""
        seq_nr, phase = self._engine.running() or (-1, "backward")
        call = self._call_of_seq_nr.get(seq_nr)
        if self._hook_call is not None:
            call, phase = self._hook_call, "backward"
        if call is None:
            return None
        step = self._in_backward_of(call, phase)
        key = (call, step.caller, step.phase, step.frames, tuple(step.annotation.items()))
        if key not in self._backward_steps:
            self._backward_steps[key] = self._add(step)
        return self._backward_steps[key]

    # Python lines, for the nodes that run no op.

    def on_call(self, frame: FrameType) -> None:
        self._inner.add(frame.f_code.co_name)
        if self._stack.enter(frame):  # a node may stand for all of a submodule, in no line of it
            self.on_line(enters_module=True)

    def on_builtin(self, builtin: Any) -> None:
        self._inner.add(builtin.__name__)
        if not _applies_function(builtin):
            return
        if self._function is None and not self._in_backward:
            self._applying.append(len(self._steps))
            self._call_of_seq_nr[next_seq_nr()] = self._add(self._read_step("apply"))
        else:
            self._applying.append(None)

    def after_builtin(self, builtin: Any) -> None:
        if _applies_function(builtin):
            self._applying.pop()

    def on_line(self, *, enters_module: bool = False) -> None:
        if is_importing():
            return
        if not self._in_backward:
            step = self._read_step("")
        elif not self._is_recomputing() and (index := self._backward_step()) is not None:
            step = self._steps[index]
        else:
            return
        key = (step.phase, step.frames, tuple(step.annotation.items()), step.modules, enters_module)
        if key not in self._lines:
            number = len(self._lines)
            self._lines[key] = (
                number,
                replace(step, call=-1 - number, function="", enters_module=enters_module),
            )
        self._visits[len(self._dataflow.ops), self._lines[key][0]] = None

    # Torch calls and their ops.

    def _on_torch_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        was_on = self._hooks.switch(False)  # they would slow our own bookkeeping too
        try:
            in_c = isinstance(function, BuiltinFunctionType | MethodDescriptorType)
            if function is torch.Tensor.register_hook and len(args) == 2:
                args = (
                    args[0],
                    partial(self._run_hook, self._add_custom("register_hook"), args[1]),
                )
            run = partial(function, *args, **kwargs)
            return self._watch_call(
                function, partial(self._call_with_events, run) if was_on and not in_c else run
            )
        finally:
            self._hooks.switch(was_on)

    def _add_custom(self, function: str) -> int:
        """Add the step of a call whose backward is a function of the user's."""
        return self._add(replace(self._read_step(function), custom_function=len(self._steps)))

    def _run_hook(self, call: int, hook: Callable[..., Any], gradient: Any) -> Any:
        """Run a tensor's hook as the backward of the call that registered it."""
        outer, self._hook_call = self._hook_call, call
        try:
            return hook(gradient)
        finally:
            self._hook_call = outer

    def _call_with_events(self, run: Callable[[], Any]) -> Any:
        """Call `run` with Python's events switched on."""
        self._hooks.switch(True)
        try:
            return run()
        finally:
            self._hooks.switch(False)

    def _watch_call(self, function: Any, run: Callable[[], Any]) -> Any:
        outer = self._function, self._step, self._inner
        self._function, self._step, self._inner = call_name(function), None, set()
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            self.traits.add("autocast")
        first_seq_nr = next_seq_nr()
        try:
            result = run()
            if inspect.isfunction(function) and self._step is not None:
                begun, inner = self._steps[self._step], sorted(self._inner)
                self._steps[self._step] = replace(begun, chain=(*begun.chain, *inner))
            tensors = tensors_in(result)
            if tensors and self._step is None and not tracing_fakes():
                # Such as `contiguous` of a contiguous tensor: no op, but a node in many graphs.
                step = self._forward_step(self._function)
                self._dataflow.read(tensors, step)
                self._count_op()
                self._dataflow.record(self._function, step, tensors, dispatched=False)
            for seq_nr in range(first_seq_nr, next_seq_nr()):
                self._call_of_seq_nr.setdefault(seq_nr, self._forward_step(self._function))
            return result
        finally:
            self._function, self._step, self._inner = outer

    def _on_op(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        was_on = self._hooks.switch(False)
        try:
            run = partial(op, *args, **kwargs)
            in_c = op.namespace == "aten"  # any other op may run lines of the user's
            return self._watch_op(
                op,
                partial(self._call_with_events, run) if was_on and not in_c else run,
                args,
                kwargs,
            )
        finally:
            self._hooks.switch(was_on)

    def _watch_op(
        self, op: Any, run: Callable[[], Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        name = op_name(op)
        self._inner.add(name)
        tensors = tensors_in((*args, *kwargs.values()))
        if tracing_fakes() or any(isinstance(arg, internals.FakeTensor) for arg in tensors):
            return run()
        if self._in_backward and self._is_recomputing():
            return self._on_recomputed_op(name, run())
        step = self._backward_step() if self._in_backward else self._forward_step(name)
        if step is None:
            return run()
        read = self._dataflow.read(tensors, self._steps[step].call)
        result = run()
        wait_for_collective(name, result)
        written = written_by(op, args, kwargs)
        returned = tensors_in(result)
        only_written = [arg for arg in written if not any(arg is out for out in returned)]
        self._count_op()
        self._dataflow.record(name, step, returned + only_written, written)
        if not self._in_backward:
            self._dataflow.track_memory(step, read, returned, written)
            self._reads[step].update(*(self._identities.get(id(arg), ()) for arg in tensors))
        return result

    def _count_op(self) -> None:
        """Raise if one more op makes the model too large, or long enough to be counted first."""
        check_graph_size(len(self._dataflow.ops) + 1)
        if len(self._dataflow.ops) >= _WATCHED_UNCOUNTED and not self._is_counted:
            raise NeedsCounting

    def _is_recomputing(self) -> bool:
        """Whether a checkpoint is running its forward again. Ask only in a backward."""
        # The model's own backward may have `create_graph`, and then all of it runs in grad mode.
        return torch.is_grad_enabled() if self._backward_caller is None else inside_recomputation()

    def _on_policy(self, op: Any, answer: str) -> None:
        if self._function is not None:
            self._policies[self._forward_step(self._function)].add((op_name(op), answer))

    def _on_recomputed_op(self, name: str, result: Any) -> Any:
        """Treat an op that a checkpoint runs again as the forward's op, and not as a new one."""
        frame, results = self._read_step(name).frame, tensors_in(result)
        equal = self._dataflow.find_ops(name, results)
        original = next((op for op in equal if self._steps[op.step].frame == frame), None)
        if original is not None:
            self._dataflow.note_results(results)
            self._call_of_seq_nr.setdefault(next_seq_nr() - 1, original.step)
        if self._backward_caller is not None:  # then a trace of the model holds the op twice
            # One that the forward did not run, as the `detach` of a saved result, serves the last.
            self._dataflow.record(name, (original or self._dataflow.ops[-1]).step, results)
        return result
