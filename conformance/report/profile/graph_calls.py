"""Finding each call of a compiled graph in a trace, and the kernels that ran in it.

The events of a thread nest by their times:

    Torch-Compiled Region: 0/0                  Dynamo's id of the compilation
      CompiledFunction                          has the sequence number of its backward
        ## Call CompiledFxGraph KEY ##          the graph's cache key, or None
          graph_0_cpp_fused_sin_0               a kernel
          aten::mm                              a kernel, with all that is nested in it
            cudaLaunchKernel                    has the correlation of the work on the GPU
    CompiledFunctionBackward
      ## Call CompiledFxGraph KEY ##
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from conformance.report.profile.chrome_trace import Event

_REGION, _CALL = "Torch-Compiled Region: ", "## Call CompiledFxGraph "
_ON_DEVICE = frozenset({"kernel", "gpu_memcpy", "gpu_memset"})
_NO_OPS = frozenset({"python_function", "gpu_user_annotation"})


class Identity(NamedTuple):
    """What a trace says about which graph was called. A text is empty where it does not say."""

    cache_key: str
    compile_id: str
    phase: str
    process: int | str


@dataclass(slots=True)
class GraphCall:
    identity: Identity
    event: Event
    # Each is an event that stands directly in the call, followed by its work on a GPU.
    kernels: list[list[Event]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Scope:
    """What is open around an event."""

    end: float = float("inf")
    compile_id: str = ""
    phase: str = "forward"
    call: GraphCall | None = None


def find_graph_calls(events: Sequence[Event]) -> list[GraphCall]:
    threads, on_device = defaultdict(list), defaultdict(list)
    for event in events:
        if event.cat in _ON_DEVICE:
            on_device[event.args.correlation].append(event)
        elif event.ph == "X" and event.cat not in _NO_OPS:
            threads[event.pid, event.tid].append(event)
    on_device.pop(None, None)
    for thread in threads.values():
        thread.sort(key=lambda event: (event.ts, -event.dur))
    # A backward may run in another thread than its forward, so those with a forward go first.
    regions: dict[object, str] = {}
    ordered = sorted(threads.values(), key=lambda t: not any(_REGION in e.name for e in t))
    return [call for thread in ordered for call in _walk(thread, on_device, regions)]


def _walk(
    thread: list[Event], on_device: Mapping[object, list[Event]], regions: dict[object, str]
) -> Iterator[GraphCall]:
    """Yield the calls of one thread. `regions` has each sequence number's compile id."""
    scopes, kernel, kernel_end = [_Scope()], list[Event](), float("-inf")
    for event in thread:
        # By its middle, as rounding may put its start before the end of the event before it.
        middle, end, name = event.ts + event.dur / 2, event.ts + event.dur, event.name
        work = on_device.get(event.args.correlation, ())
        if middle < kernel_end:
            kernel += work
            continue
        while scopes[-1].end < middle:
            scopes.pop()
        scope = scopes[-1]
        if name.startswith(_CALL):
            key = name.removeprefix(_CALL).removesuffix(" ##").removeprefix("None")
            call = GraphCall(Identity(key, scope.compile_id, scope.phase, event.pid), event)
            scopes.append(replace(scope, end=end, call=call))
            yield call
        elif scope.call and event.args.correlation is not None:  # as when a CUDA graph is replayed
            scope.call.kernels += ([started] for started in work)
        elif scope.call and event.cat != "user_annotation":
            kernel, kernel_end = [event], end
            scope.call.kernels.append(kernel)
        elif name.startswith(_REGION):
            scopes.append(_Scope(end, name.removeprefix(_REGION)))
        elif name == "CompiledFunction":
            regions[event.args.sequence] = scope.compile_id
        elif name == "CompiledFunctionBackward":
            scopes.append(_Scope(end, regions.get(event.args.sequence, ""), "backward"))
