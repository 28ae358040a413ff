"""Reading what Inductor built for a graph, and its provenance mappings."""

import json
import re
from typing import Any

from conformance.data.trace import KernelMap
from conformance.torch_internals.names import internals

_GENERATED = re.compile(r"^(\w+) = async_compile\.", re.MULTILINE)
_EXTERN = re.compile(r"^\s+(?:\w+ = )?(extern_kernels\.\w+)\(", re.MULTILINE)


def read_kernels(compiled: Any, code: str) -> KernelMap:
    """Read the kernels and mappings of a compiled graph.

    Call it straight after compiling: some releases keep the mappings in globals only.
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
    )
