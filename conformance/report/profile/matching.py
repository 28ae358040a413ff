"""Matching the calls in a trace with a watch's graphs, and their events with its launches."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from conformance.data.ops import short_name
from conformance.report.profile.chrome_trace import Event
from conformance.report.profile.graph_calls import GraphCall, Identity
from conformance.report.profile.origins import Origin, WatchedGraph

UNWATCHED = "the watch did not see their graph"
NO_EVENTS = (
    "the trace has no event for C++ kernels. Set TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE=1, or "
    "Inductor's option cpp.enable_kernel_profile, and run the program again"
)
# `graph_0_` is in a C++ kernel's event only, and Inductor's `bias_addmm` calls `aten::addmm`.
_PREFIX = re.compile(r"^(graph_\d+_|torch\.ops\.|extern_kernels\.(bias_)?)")
_GENERATED = re.compile(r"(cpp|triton_[a-z]+)_fused")


@dataclass(frozen=True)
class Timed:
    """One launch, over all the calls of its graph."""

    name: str
    phase: str
    origin: Origin
    events: list[Event]
    microseconds: float
    why_unknown: str = ""  # if its origin has no line


def match_calls(calls: Sequence[GraphCall], graphs: Sequence[WatchedGraph]) -> Iterator[Timed]:
    by_key, alike = defaultdict(list), defaultdict(list)
    for graph in graphs:
        by_key[graph.kernels.cache_key].append(graph)
    for call in calls:
        alike[call.identity, tuple(kernel[0].name for kernel in call.kernels)].append(call)
    for (identity, names), repeats in alike.items():
        yield from _match_repeats(repeats, _identify(identity, names, by_key[identity.cache_key]))


def _shorten(name: str) -> str:
    """Return the name that a launch shares with its event: `mm` for `aten::mm`."""
    return short_name(_PREFIX.sub("", name).replace("::", "."))


def _list_launched(graph: WatchedGraph) -> list[str]:
    return [_shorten(launch.kernel) for launch in graph.kernels.launches]


def _identify(
    identity: Identity, names: Sequence[str], graphs: Sequence[WatchedGraph]
) -> list[WatchedGraph]:
    """Return the graphs that fit a call best. Those that differ only in their lines share a key."""
    ran, ranked = set(map(_shorten, names)), defaultdict(list)
    for graph in graphs:
        launched, kernels = set(_list_launched(graph)), graph.kernels
        ids = {identity.compile_id, kernels.compile_id} - {""}
        is_alike = len(ids) < 2 and (ran & launched or not ran)
        if (identity.cache_key or is_alike) and not any(map(_GENERATED.match, ran - launched)):
            agreements = (
                kernels.process == identity.process,
                kernels.compile_id == identity.compile_id,
                graph.phase == identity.phase,
            )
            ranked[*agreements, -len(ran ^ launched)].append(graph)
    return ranked[max(ranked)] if ranked else []


def _match_repeats(calls: list[GraphCall], graphs: list[WatchedGraph]) -> Iterator[Timed]:
    """Time the kernels of calls that all ran the same ones, in what may be any of these graphs."""
    names = [_shorten(kernel[0].name) for kernel in calls[0].kernels]
    phase = graphs[0].phase if graphs else calls[0].identity.phase
    options: list[list[Origin]] = [[] for _ in names]
    for graph in graphs:
        for origins, launches in zip(options, _align(names, _list_launched(graph)), strict=True):
            origins += (graph.origins[index] for index in launches)
    for position, origins in enumerate(options):
        runs = [call.kernels[position] for call in calls]
        origin, why = _choose_origin(origins) if graphs else (Origin(), UNWATCHED)
        # On a GPU, the host's event only covers the launch.
        time = sum(event.dur for run in runs for event in run[1:] or run)
        yield Timed(names[position], phase, origin, [e for run in runs for e in run], time, why)
    launched = [name for graph in graphs for name in _list_launched(graph)]
    is_cpp = [any(name.startswith("cpp_") for name in some) for some in (launched, names)]
    if is_cpp == [True, False] or not (graphs or names):
        rest = sum(call.event.dur - sum(run[0].dur for run in call.kernels) for call in calls)
        why = NO_EVENTS if graphs else UNWATCHED
        yield Timed("", phase, Origin(), [], max(rest, 0), why)


def _choose_origin(origins: list[Origin]) -> tuple[Origin, str]:
    """Return the origin on which all agree, or else why there is none."""
    if not origins:
        return Origin(), "the watch did not see these launches"
    if any(origin.as_args() != origins[0].as_args() for origin in origins[1:]):
        return Origin(), "the trace does not say which of several launches they are"
    return origins[0], "" if origins[0].lines else "their nodes do not come from your source lines"


def _align(ran: Sequence[str], launched: Sequence[str]) -> list[list[int]]:
    """List for each event the launches that it may be.

    Events come in the order of the launches, but a branch leaves some out and a loop repeats some.
    Each is between the first and the last launch that leaves room for all the others.
    """
    places = defaultdict(list)
    for index, name in enumerate(launched):
        places[name].append(index)
    known = [name for name in ran if name in places]
    earliest, from_end = _embed(known, launched), _embed(known[::-1], launched[::-1])
    if len(earliest) < len(known):
        return [places.get(name, []) for name in ran]
    spans = zip(earliest, (len(launched) - index for index in reversed(from_end)), strict=True)
    return [
        [index for index in range(*next(spans)) if launched[index] == name]
        if name in places
        else []
        for name in ran
    ]


def _embed(names: Sequence[str], launched: Sequence[str]) -> list[int]:
    """Give each name the first of its launches after the one before, while there is one."""
    rest = enumerate(launched)
    found = (next((index for index, other in rest if other == name), None) for name in names)
    return [index for index in found if index is not None]
