"""Hooking torch's functions when the program imports them, and not before.

A program may set torch's environment variables just before its `import torch`.
"""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from conformance.data.errors import HarnessError

if TYPE_CHECKING:
    from conformance.torch_internals.hooks import Hook


@contextmanager
def after_imports(modules: Collection[str], callback: Callable[[], None]) -> Iterator[None]:
    """Call back after each import of one of these modules, and at once if one is there already."""
    finder = _Finder(modules, callback)
    sys.meta_path.insert(0, finder)
    try:
        if not sys.modules.keys().isdisjoint(modules):
            callback()
        yield
    finally:
        sys.meta_path[:] = [other for other in sys.meta_path if other is not finder]


class _Finder:
    """Lets the other finders find a module, and calls back once it has run."""

    def __init__(self, modules: Collection[str], callback: Callable[[], None]) -> None:
        self._modules = modules
        self._callback = callback

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (other.find_spec(name, path, target) for other in later)), None)
        if spec and spec.loader:
            self._call_back_after(spec.loader)
        return spec

    def _call_back_after(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            self._callback()

        loader.exec_module = exec_module


@contextmanager
def hooked_once_imported(hooks: Sequence["Hook"], errors: list[HarnessError]) -> Iterator[None]:
    """Install each hook for all threads, as soon as its module is there. None of them raises."""
    from conformance.torch_internals.hooks import guarded, hooked, keeping_errors_in

    waiting = dict(enumerate(hooks))
    paths = [name.path.split(".") for name, _ in hooks]

    def install() -> None:
        for index in list(waiting):
            if _is_imported(paths[index]) and (hook := waiting.pop(index, None)):
                with keeping_errors_in(errors), guarded(f"hooking {hook[0]}"):
                    stack.enter_context(hooked(hook, all_threads=True))

    modules = {".".join(parts[:end]) for parts in paths for end in range(1, len(parts))}
    with ExitStack() as stack, after_imports(modules, install):
        yield


def _is_imported(parts: list[str]) -> bool:
    end = max(end for end in range(1, len(parts)) if ".".join(parts[:end]) in sys.modules)
    found = vars(sys.modules[".".join(parts[:end])]).get(parts[end])
    return found is not None and not isinstance(found, ModuleType)
