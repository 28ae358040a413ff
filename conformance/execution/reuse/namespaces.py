"""What every module and class holds: its functions, its flags and, in torch, its registries."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from gc import get_referents
from types import FunctionType, ModuleType
from typing import Any

_ABSENT = object()
_CONTAINERS = (dict, list, set)
_DATA = (bool, str, float, tuple, frozenset, *_CONTAINERS)
_MATHEMATICS = ("sympy", "mpmath", "networkx")  # a quarter of all classes, and nobody's to patch

# What torch fills as it works, and what no result depends on. Any other name counts, so one that
# is missing here costs a new process and never a verdict.
_BOOKKEEPING = re.compile(
    r"""(?i:cache|count|metrics|overhead|_stats$|memo$)
    | \.(INTERN_TABLE|DUMPED_FILES|traced_frame_infos|graph_being_compiled|_dir|_WARNINGS_SHOWN)$
    | \.(FAST_OP_IMPLEMENTATIONS|_builtin_table|_STACK_TRACE_ANCHORS|_FAKE_TENSOR_ID_TO_\w+)$
    | \.(_instances|_cleanup_owners|_value2member_map_)$
    | ^torch\.(_inductor\.debug|fx\._compatibility)\.
    | \.__  # Python's own notes, and the globals that Dynamo installs""",
    re.VERBOSE,
)


class _Kept:
    """A namespace or a registry, beside what it held at the last look."""

    __slots__ = ("copy", "live", "name", "referents")

    def __init__(self, name: str, live: Any) -> None:
        self.name, self.live = name, live
        self.copy: Any = None
        self.renew()

    def renew(self) -> Any:
        """Returns what it held before."""
        kind = next(each for each in _CONTAINERS if isinstance(self.live, each))
        before, self.copy, self.referents = self.copy, kind(self.live), get_referents(self.live)
        return before


class Namespaces:
    def __init__(self) -> None:
        self._modules: dict[str, object] = {}
        self._spaces: list[_Kept] = []
        self._registries: dict[str, _Kept] = {}

    def changes(self, own: Mapping[str, object]) -> list[str]:
        """The names that were changed since the last call. `own` are the modules of a case."""
        changed = [name for each in _touched(self._spaces) for name in self._diff(each)]
        for each in _touched(self._registries.values()):
            if _differ(each.renew(), each.copy):
                changed.append(each.name)
        if sys.modules != self._modules:
            changed += self._follow_imports(own)
        return changed

    def _diff(self, space: _Kept) -> Iterator[str]:
        before, now = space.renew(), space.copy
        for key in before.keys() | now.keys():
            old, new = before.get(key, _ABSENT), now.get(key, _ABSENT)
            if old is not new:
                name = f"{space.name}.{key}"
                self._keep_registry(name, new)
                if _matters(name, old, new):
                    yield name

    def _follow_imports(self, own: Mapping[str, object]) -> Iterator[str]:
        before, self._modules = self._modules, dict(sys.modules)
        for name in before.keys() | self._modules.keys():
            module = self._modules.get(name, _ABSENT)
            if name in before and module is not before[name]:
                yield f"sys.modules[{name!r}]"
            elif name not in before and isinstance(module, ModuleType):
                yield from self._keep(name, vars(module), own)

    def _keep(self, name: str, space: dict[str, Any], own: Mapping[str, object]) -> Iterator[str]:
        """Nothing is known of a new module's past, but a case's function in it is a patch."""
        self._spaces.append(kept := _Kept(name, space))
        for key, value in kept.copy.items():
            kind = type(value)
            if issubclass(kind, type) and not name.startswith(_MATHEMATICS):
                if f"{vars(value).get('__module__')}.{value.__qualname__}" == f"{name}.{key}":
                    (behind_proxy,) = get_referents(vars(value))
                    yield from self._keep(f"{name}.{key}", behind_proxy, own)
            elif issubclass(kind, _CONTAINERS):
                self._keep_registry(f"{name}.{key}", value)
            elif own and kind is FunctionType and value.__globals__.get("__name__") in own:
                yield f"{name}.{key}"

    def _keep_registry(self, name: str, value: Any) -> None:
        self._registries.pop(name, None)
        is_registry = name.startswith("torch") and issubclass(type(value), _CONTAINERS)
        if is_registry and not _BOOKKEEPING.search(name):
            self._registries[name] = _Kept(name, value)


def _touched(kept: Iterable[_Kept]) -> list[_Kept]:
    """Lists compare by identity first, which makes this milliseconds for 200,000 names."""
    return [each for each in kept if _differ(get_referents(each.live), each.referents)]


def _differ(old: object, new: object) -> bool:
    try:
        return bool(old != new)
    except Exception:  # such as two tensors
        return True


def _matters(name: str, old: Any, new: Any) -> bool:
    if old is _ABSENT and issubclass(type(new), ModuleType):  # an import
        return False
    if _is_code(old) or _is_code(new):
        return ".__" not in name or name.endswith("__")
    if _BOOKKEEPING.search(name):
        return False
    # Other objects and whole numbers are states and counters, made at first use and then renewed.
    if type(old) is not type(new):
        return old is not None or isinstance(new, (int, *_DATA))
    return isinstance(new, _DATA) and _differ(old, new)


def _is_code(value: Any) -> bool:
    kind = type(value)
    return callable(value) or hasattr(kind, "__get__") or issubclass(kind, ModuleType)
