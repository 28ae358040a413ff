"""Hooking torch's functions when the program imports them, and not before.

A program may set torch's environment variables just before its `import torch`.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from conformance.data.errors import HarnessError

Hooks = Mapping[str, Callable[..., Any]]
"""By the names of entries in `Internals`."""


@contextmanager
def hooked_once_imported(hooks: Hooks, errors: list[HarnessError]) -> Iterator[None]:
    """Install each hook for all threads, as soon as its module is there. None of them raises."""
    with ExitStack() as stack:
        finder = _Finder(hooks, errors, stack)
        sys.meta_path.insert(0, finder)
        stack.callback(finder.remove)
        if "torch" in sys.modules:
            finder.install()
        yield


class _Finder:
    """Lets the other finders find a module of torch's, and installs hooks once it has run."""

    def __init__(self, hooks: Hooks, errors: list[HarnessError], stack: ExitStack) -> None:
        self._waiting = dict(hooks)
        self._errors = errors
        self._stack = stack
        self._modules = {"torch"}  # those that may bring a hooked function

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        others = (each for each in sys.meta_path if not isinstance(each, _Finder))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.loader:
            self._install_after(spec.loader)
        return spec

    def remove(self) -> None:
        sys.meta_path[:] = [each for each in sys.meta_path if each is not self]

    def _install_after(self, loader: Any) -> None:
        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            self.install()

        loader.exec_module = exec_module

    def install(self) -> None:
        """Install the hooks whose functions are there by now."""
        from conformance.torch_internals.hooks import guarded, hooked, keeping_errors_in
        from conformance.torch_internals.names import Internals

        for attribute in list(self._waiting):
            name = getattr(Internals, attribute)
            parts = name.path.split(".")
            self._modules |= {".".join(parts[:end]) for end in range(2, len(parts))}
            if _is_imported(parts) and (hook := self._waiting.pop(attribute, None)):
                with keeping_errors_in(self._errors), guarded(f"hooking {name}"):
                    self._stack.enter_context(hooked((name, hook), all_threads=True))


def _is_imported(parts: list[str]) -> bool:
    end = max(end for end in range(1, len(parts)) if ".".join(parts[:end]) in sys.modules)
    return parts[end] in vars(sys.modules[".".join(parts[:end])])
