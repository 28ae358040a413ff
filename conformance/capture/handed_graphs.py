"""The graphs that are handed to AOTAutograd and Inductor, and those that they make of them.

What a user's code hands over is frozen and never run: only that code knows what to call it with.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
from torch import fx

from conformance.capture.following import Follower
from conformance.capture.kernels import identify_for_profiles, lower_observed, tracks_provenance
from conformance.capture.lineage.culprits import culprit_of, users_line
from conformance.capture.lineage.descent import Ancestry
from conformance.capture.program import Program
from conformance.data.trace import KernelMap, Role, Stage
from conformance.judge.field import StageKind
from conformance.judge.fields import required_at, without
from conformance.torch_internals.compilers import Boxed, boxed
from conformance.torch_internals.hooks import Hook, hooks_caller, with_hook
from conformance.torch_internals.names import Internals, internals

STAGES = ("to_aot", "from_aot", "to_inductor", "post_grad", "kernels")
AOT = "aot_joint:joint"
# These go straight on to compile the joint graph. The second is in `aot_function`.
_COMPILING_AT_ONCE = ("aot_module_simplified", "returned_function")
_HALVES = {"fw_compiler": "forward", "bw_compiler": "backward", "inference_compiler": "inference"}


class HandedGraphs:
    """Hooks the ways into AOTAutograd and Inductor, for a `Follower`."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower

    def hooks(self) -> Iterator[Hook]:
        yield Internals.prepare_aot, self._hand_to_aot
        yield Internals.load_from_aot_cache, self._let_torch_work
        yield Internals.analyse_for_aot, self._let_torch_work
        yield Internals.trace_joint, self._trace_joint
        yield Internals.compile_halves, self._compile_halves
        yield Internals.enter_inductor, self._hand_to_inductor
        yield Internals.lower, self._lower

    def _hand_over(self, name: str, module: Any, pipeline: str) -> None:
        """Freeze a graph that the user's code hands to one of torch's compilers."""
        follower = self._follower
        if not (follower.users_turn.is_on and isinstance(module, fx.GraphModule)):
            return
        if ancestry := follower.ancestry_of(module) or follower.backend.ancestry:
            use = Stage(name, culprit=follower.backend.culprit or users_line())
            follower.add(module, use, ancestry)
        else:
            follower.start(module, pipeline)

    def _let_torch_work(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._follower.handing_to(user=False):
            return function(*args, **kwargs)

    def _hand_to_aot(self, prepare: Any, /, module: Any, *args: Any, **kwargs: Any) -> Any:
        self._hand_over("to_aot", module, "aot_joint")
        return self._let_torch_work(prepare, module, *args, **kwargs)

    def _hand_to_inductor(self, compile_: Any, /, module: Any, *args: Any, **kwargs: Any) -> Any:
        self._hand_over("to_inductor", module, "inductor")
        return self._let_torch_work(compile_, module, *args, **kwargs)

    def _trace_joint(self, trace: Any, /, state: Any, *args: Any, **kwargs: Any) -> Any:
        """Freeze the joint graph if it starts a cell, or if the caller gets it."""
        follower, goes_on = self._follower, hooks_caller().f_code.co_name in _COMPILING_AT_ONCE
        captured = self._let_torch_work(trace, state, *args, **kwargs)
        if not follower.users_turn.is_on:
            return captured
        role: Role = "joint" if state.needs_autograd else "forward"
        module = captured.graph_module
        ancestry = follower.ancestry_of(module)
        if ancestry is None and follower.backend.ancestry is None:
            follower.start(module, "aot_joint")
        elif ancestry and not goes_on:
            use = Stage("joint", supplies=required_at(StageKind.FROM_AOT), repeats=(AOT,))
            follower.add(module, use, replace(ancestry, role=role))
        return captured

    def _compile_halves(self, compile_: Any, /, *args: Any, **kwargs: Any) -> Any:
        follower = self._follower
        given = inspect.signature(compile_).bind(*args, **kwargs).arguments
        compilers = {name: given.get(name) or given["fw_compiler"] for name in _HALVES}
        if follower.users_turn.is_on:
            follower.use_if_edited(given["aot_graph_capture"].graph_module.graph)
            hooks = {name: partial(self._compile_half, half) for name, half in _HALVES.items()}
        else:  # Inductor's own, which autograd calls when the backward is first needed
            hooks = {"bw_compiler": partial(self._resume)}
        for name, hook in hooks.items():
            compilers[name] = with_hook(compilers[name], hook, name, lambda: follower.is_open)
        return self._let_torch_work(compile_, **given | compilers)

    def _resume(self, compiler: Any, /, module: Any, inputs: Any) -> Any:
        self._follower.release(module.graph)  # AOTAutograd has just copied it
        return self._let_torch_work(compiler, module, inputs)

    def _compile_half(self, half: str, compiler: Any, /, module: Any, inputs: Any) -> Any:
        follower, call = self._follower, partial(compiler, module, inputs)
        if ancestry := follower.ancestry_of(module) or follower.backend.ancestry:
            use = Stage("from_aot", supplies=required_at(StageKind.FROM_AOT), repeats=(AOT,))
            follower.add(module, use, _as_half(ancestry, half))
        return follower.call_users_compiler(call, module, culprit_of(compiler))

    def _lower(self, lower: Any, /, module: Any, *args: Any, **options: Any) -> Any:
        follower = self._follower
        self._hand_over("to_inductor", module, "inductor")
        ancestry = follower.ancestry_of(module) or follower.backend.ancestry
        call = partial(self._let_torch_work, lower, module, *args, **options)
        if ancestry is None:
            return call()
        skips_aot = follower.users_turn.is_on and not ancestry.is_half
        half = "inference" if options.get("is_inference") or skips_aot else "forward"
        ancestry = _as_half(ancestry, "backward" if options.get("is_backward") else half)
        use = _make_lowered_use(skips_aot)
        frozen: list[tuple[Stage, Program]] = []
        built: tuple[KernelMap, ...] = ()
        try:
            compiled, kernels = lower_observed(
                call, module, lambda: frozen.append(follower.freeze(module, use, ancestry))
            )
            if not tracks_provenance():  # the mappings in torch's globals may be an earlier graph's
                kernels = KernelMap(
                    "", code=kernels.code, launches=kernels.launches, untracked=True
                )
            built = (identify_for_profiles(kernels, compiled),)
        finally:
            for use, program in frozen:
                follower.add_use(
                    ancestry.cell, msgspec.structs.replace(use, kernels=built), program
                )
        return compiled


def half_compilers(take: Callable[[Program], Boxed]) -> dict[str, Any]:
    """Return compilers for AOTAutograd that freeze each half, and run it as `take` says."""

    def compile_half(role: Role, module: fx.GraphModule, _inputs: Any) -> Boxed:
        return boxed(take(Program(module, role)))

    return {
        "fw_compiler": partial(compile_half, "forward"),
        "bw_compiler": partial(compile_half, "backward"),
    }


def _as_half(ancestry: Ancestry, half: str) -> Ancestry:
    """Return the ancestry of a half. One that is compiled once more stays the half that it was."""
    if ancestry.is_half:
        return ancestry
    role: Role = "backward" if half == "backward" else "forward"
    return replace(ancestry, role=role, inference=half == "inference", is_half=True)


def _make_lowered_use(skips_aot: bool) -> Stage:
    """Make the use for a graph that Inductor lowers. If AOTAutograd ran, its fields are needed."""
    supplies, repeats = () if skips_aot else required_at(StageKind.FROM_AOT), ["inductor:post_grad"]
    if not tracks_provenance():
        supplies = without(supplies, "provenance")
    if internals.inductor_state.aot_compilation is True:
        repeats += "aot_inductor:post_grad", "export_nonstrict:decomposed"
    return Stage("post_grad", supplies=supplies, repeats=tuple(repeats))
