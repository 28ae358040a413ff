"""Reading what Inductor built for a graph, and its provenance mappings."""

import json
import os
import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace
from torch import fx

from conformance.capture.lineage.kernels import Launches
from conformance.data.claims import abridge_stack_trace
from conformance.data.trace import KernelMap
from conformance.torch_internals.compilers import after_post_grad_passes
from conformance.torch_internals.hooks import hooked, own_work
from conformance.torch_internals.names import internals

_GENERATED = re.compile(r"^(\w+) = async_compile\.", re.MULTILINE)
_EXTERN = re.compile(r"^\s+(?:\w+ = )?(extern_kernels\.\w+)\(", re.MULTILINE)


def lower_observed(
    lower: Callable[[], Any], module: fx.GraphModule, take: Callable[[], object]
) -> tuple[Any, KernelMap]:
    """Let Inductor lower a graph, and return the result with what its kernels compute.

    `take` is called when the graph has been through its last pass.
    """
    launches = Launches()
    with (
        after_post_grad_passes(lambda graph: take() if graph is module else None),
        hooked(*launches.hooks()),
    ):
        compiled = lower()
    with own_work("reading what Inductor compiled"):
        kernels = launches.added_to(_read_kernels(compiled, getattr(compiled, "source_code", "")))
    if hasattr(compiled, "source_code"):
        return compiled, kernels
    # AOTInductor keeps no code, so there the observed calls stand for it.
    calls = "\n".join(launch.kernel for launch in kernels.launches)
    return compiled, replace(kernels, code=calls)


def identify_for_profiles(kernels: KernelMap, compiled: Any) -> KernelMap:
    """Add what a profiler's trace knows a graph by. Call it while Dynamo's context is open."""
    return replace(
        kernels,
        cache_key=getattr(compiled, "_fx_graph_cache_key", None) or "",
        compile_id=str(internals.current_compile_id() or ""),
        process=os.getpid(),
    )


def tracks_provenance() -> bool:
    return bool(internals.inductor_config.trace.provenance_tracking_level == 1)


def _read_kernels(compiled: Any, code: str) -> KernelMap:
    """Read the kernels and mappings of a compiled graph.

    Call it straight after compiling: AOTInductor keeps the mappings in globals only.
    """
    recorded = getattr(compiled, "inductor_provenance_mapping_str", None)
    mappings = json.loads(recorded) if recorded else internals.kernel_mappings()

    def mapping(key: str) -> dict[str, tuple[str, ...]]:
        return {name: tuple(names) for name, names in mappings.get(key, {}).items()}

    return KernelMap(
        graph="",
        built=tuple(dict.fromkeys([*_GENERATED.findall(code), *_EXTERN.findall(code)])),
        kernel_to_post=mapping("cppCodeToPost"),
        post_to_kernel=mapping("postToCppCode"),
        pre_to_post=mapping("preToPost"),
        post_to_pre=mapping("postToPre"),
        code=code,
        stack_traces={
            key: tuple(map(abridge_stack_trace, texts))
            for key, texts in _read_stack_traces(compiled).items()
        },
    )


def _read_stack_traces(compiled: Any) -> dict[str, list[str]]:
    """Return each kernel's stack traces. What AOTInductor has compiled does not hold them."""
    if recorded := getattr(compiled, "inductor_provenance_stack_traces_str", None):
        return dict(json.loads(recorded))
    return {key: facts["stack_traces"] for key, facts in internals.kernel_facts().items()}
