"""Taking a case's own modules out of the interpreter, so that the next cell imports them anew."""

import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


@contextmanager
def own_imports() -> Iterator[dict[str, ModuleType]]:
    """Afterwards the dict holds the modules that were taken out. Installed packages stay.

    Two folders of cases may each have a `_helper.py`, and a helper's globals are one cell's.
    """
    path, finders, known = sys.path[:], set(sys.path_importer_cache), set(sys.modules)
    taken: dict[str, ModuleType] = {}
    try:
        yield taken
    finally:
        added = tuple(str(each) for each in sys.path if each not in path)
        new = sys.modules.keys() - known
        own = {name for name in new if "." not in name and _is_own(sys.modules[name], added)}
        taken |= {name: sys.modules.pop(name) for name in new if name.partition(".")[0] in own}
        sys.path[:] = path
        for folder in sys.path_importer_cache.keys() - finders:
            del sys.path_importer_cache[folder]


def _is_own(module: ModuleType, added: tuple[str, ...]) -> bool:
    """The shipped cases lie among the installed packages, but in a folder that a cell adds."""
    attributes = getattr(module, "__dict__", {})
    if getattr(attributes.get("__spec__"), "origin", None) in ("built-in", "frozen"):
        return False
    place = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), "")
    installed = [folder for folder in _INSTALLED if place.startswith(folder)]
    return not installed or any(
        place.startswith(folder) and len(folder) > max(map(len, installed)) for folder in added
    )
