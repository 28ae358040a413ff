"""Building Inductor's C++ kernels sooner, without changing their code or the compiler's flags.

Nearly all of a small kernel's build is the compiler starting and reading torch's header. So several
kernels go into one source file, each in a namespace, and become the modules of one library:

    #include <torch/csrc/inductor/cpp_prefix.h>
    namespace module_0 { extern "C" void kernel(...) {...}   ... PyInit_kernel() {...} }
    namespace module_1 { extern "C" void kernel_1(...) {...} ... PyInit_kernel_1() {...} }

The library is an entry of its own in Inductor's cache.
"""

import importlib.util
import math
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import torch

from conformance.torch_internals.hooks import hooked, replaced
from conformance.torch_internals.names import Internals, internals

_MOST_IN_A_LIBRARY = 16  # a change in one kernel rebuilds them all
_INCLUDE = re.compile(r"^[ \t]*#include .*$", re.MULTILINE)
_EMPTY_KERNEL = '#include <torch/csrc/inductor/cpp_prefix.h>\nextern "C" void kernel() {}\n'

LoadModule = Callable[[], ModuleType]


def skip_vector_probes() -> None:
    """Spare Inductor the builds by which it learns whether torch's library has AVX-512 and AVX2.

    It has both if eager uses AVX-512. Inductor still probes what depends on the compiler, as AMX.
    """
    cpp = internals.inductor_config.cpp
    if cpp.vec_isa_ok is None and torch.backends.cpu.get_cpu_capability() == "AVX512":
        cpp.vec_isa_ok = True


def build_header() -> None:
    """Put the precompiled header, and the probes that are left, into Inductor's cache."""
    internals.cpp_cache.load_async(_EMPTY_KERNEL)  # the kernel would be built only if it were used


@contextmanager
def building_together(compilers: int) -> Iterator[None]:
    """Let Inductor build a graph's C++ kernels in a few libraries, this many at a time.

    Its own `compile_threads` would also start a pool of processes, and outlive a fork badly.
    """

    def deferring(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # With more than one thread, Inductor asks for all kernels before it waits for any.
        with replaced(Internals.build_threads, lambda: 2):
            return function(*args, **kwargs)

    def add_kernel(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        with replaced(Internals.load_cpp, builds.add):
            return deferring(function, *args, **kwargs)

    hooks = (Internals.build_cpp, add_kernel), (Internals.wait_for_builds, deferring)
    with ThreadPoolExecutor(compilers) as pool, hooked(*hooks):
        builds = _Builds(pool, compilers)
        yield


class _Builds:
    """Collects the sources of kernels, and starts to build them when the first is needed."""

    def __init__(self, pool: Executor, compilers: int) -> None:
        self._pool, self._compilers = pool, compilers
        self._loaders: dict[str, LoadModule | None] = {}  # by source; None until it is started

    def add(self, source: str, *_args: Any, **_kwargs: Any) -> LoadModule:
        self._loaders.setdefault(source, None)
        return partial(self._load, source)

    def _load(self, source: str) -> ModuleType:
        if self._loaders[source] is None:
            self._start([waiting for waiting, load in self._loaders.items() if load is None])
        load = self._loaders[source]
        assert load is not None
        try:
            return load()
        except internals.CppCompileError:  # alone, it builds or gives Inductor's own error
            alone: ModuleType = internals.cpp_cache.load(source)
            return alone

    def _start(self, sources: Sequence[str]) -> None:
        size = min(math.ceil(len(sources) / self._compilers), _MOST_IN_A_LIBRARY)
        for start in range(0, len(sources), size):
            group = sources[start : start + size]
            library = internals.load_cpp(_join(group), submit_fn=self._pool.submit)
            for index, source in enumerate(group):
                self._loaders[source] = partial(_import_kernel, library, index)


def _join(sources: Sequence[str]) -> str:
    """Return one source file with all these kernels. The first keeps the name that torch loads."""
    if len(sources) == 1:
        return sources[0]
    # Read here first, a header is skipped inside the namespaces.
    lines = list(dict.fromkeys(line for source in sources for line in _INCLUDE.findall(source)))
    for index, source in enumerate(sources):
        if index:
            lines += ["#undef kernel", f"#define kernel kernel_{index}"]
            lines += ["#undef PyInit_kernel", f"#define PyInit_kernel PyInit_kernel_{index}"]
        lines += [f"namespace module_{index} {{", source, "}"]
    return "\n".join(lines)


def _import_kernel(load_library: LoadModule, index: int) -> ModuleType:
    first = load_library()
    if index == 0:
        return first
    spec = importlib.util.spec_from_file_location(f"{first.__name__}_{index}", first.__file__)
    assert spec is not None
    return importlib.util.module_from_spec(spec)
