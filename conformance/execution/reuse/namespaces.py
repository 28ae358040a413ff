"""What every module and class holds: its functions, its flags and, in torch, its registries."""

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

_ABSENT = object()
_CONTAINERS = (dict, list, set)

# What torch fills as it works, and what no result depends on. Any other name counts, so one that
# is missing here costs a new process and never a verdict.
_BOOKKEEPING = re.compile(
    r"""(?i:cache|count|metrics|overhead|_stats$|memo$)
    | \.(INTERN_TABLE|DUMPED_FILES|traced_frame_infos|graph_being_compiled|FAST_OP_IMPLEMENTATIONS)$
    | \.(_builtin_table|_STACK_TRACE_ANCHORS|_FAKE_TENSOR_ID_TO_PROXY_MAP_FOR_EXPORT)$
    | ^torch\.(_inductor\.debug|fx\._compatibility)\.""",
    re.VERBOSE,
)


@dataclass
class _Kept:
    """A namespace or a registry, beside a copy of what it held at the last look."""

    name: str
    live: Any
    copy: Any

    def has_changed(self) -> bool:
        try:
            return bool(self.live != self.copy)  # by identity first, and so a few ms for all
        except Exception:  # such as two tensors
            return True


class Namespaces:
    def __init__(self) -> None:
        self._modules: dict[str, object] = {}
        self._spaces: list[_Kept] = []
        self._registries: dict[str, _Kept] = {}

    def changes(self, own: Mapping[str, object]) -> list[str]:
        """The names that were changed since the last call. `own` are the modules of a case."""
        changed = [name for each in self._spaces if each.has_changed() for name in self._diff(each)]
        for each in self._registries.values():
            if each.has_changed():
                changed.append(each.name)
                each.copy = _copy(each.live)
        if sys.modules != self._modules:
            changed += self._follow_imports(own)
        return changed

    def _diff(self, space: _Kept) -> Iterator[str]:
        before, space.copy = space.copy, dict(space.live)
        for key in before.keys() | space.copy.keys():
            old, new = before.get(key, _ABSENT), space.copy.get(key, _ABSENT)
            if old is not new:
                name = f"{space.name}.{key}"
                self._keep_registry(name, new)
                if _matters(name, old, new):
                    yield name

    def _follow_imports(self, own: Mapping[str, object]) -> Iterator[str]:
        before, self._modules = self._modules, dict(sys.modules)
        for name in before.keys() | self._modules.keys():
            module = self._modules.get(name)
            if name not in before and isinstance(module, ModuleType):
                yield from self._keep(name, vars(module), own)
            elif module is not before.get(name, _ABSENT):
                yield f"sys.modules[{name!r}]"

    def _keep(self, name: str, space: Any, own: Mapping[str, object]) -> Iterator[str]:
        """Nothing is known of a new module's past, but a case's function in it is a patch."""
        kept = _Kept(name, space, dict(space))
        self._spaces.append(kept)
        for key, value in kept.copy.items():
            kind = type(value)
            if issubclass(kind, type):
                if f"{vars(value).get('__module__')}.{value.__qualname__}" == f"{name}.{key}":
                    yield from self._keep(f"{name}.{key}", vars(value), own)
            elif issubclass(kind, _CONTAINERS):
                self._keep_registry(f"{name}.{key}", value)
            elif own and kind is FunctionType and value.__globals__.get("__name__") in own:
                yield f"{name}.{key}"

    def _keep_registry(self, name: str, value: Any) -> None:
        self._registries.pop(name, None)
        if (
            name.startswith("torch")
            and issubclass(type(value), _CONTAINERS)
            and not _is_bookkeeping(name)
        ):
            self._registries[name] = _Kept(name, value, _copy(value))


def _copy(container: Any) -> Any:
    return next(kind for kind in _CONTAINERS if isinstance(container, kind))(container)


def _is_bookkeeping(name: str) -> bool:
    """Names that begin with `__` are Python's own notes, or globals that Dynamo installs."""
    return ".__" in name or bool(_BOOKKEEPING.search(name))


def _matters(name: str, old: Any, new: Any) -> bool:
    if old is _ABSENT and issubclass(type(new), ModuleType):  # an import
        return False
    if _is_code(old) or _is_code(new):
        return ".__" not in name or name.endswith("__")
    if _is_bookkeeping(name):
        return False
    # Other objects and whole numbers are states and counters, made at first use and then renewed.
    is_data = isinstance(new, (bool, str, float, tuple, frozenset, *_CONTAINERS))
    if type(old) is not type(new):
        return old is not None or is_data or isinstance(new, int)
    return is_data and _Kept(name, new, old).has_changed()


def _is_code(value: Any) -> bool:
    kind = type(value)
    return callable(value) or hasattr(kind, "__get__") or issubclass(kind, ModuleType)
