"""Putting a wrapper in an attribute's place, where threads may come and go in any order."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_INHERITED = object()
_lock = threading.RLock()
# By `id`, each wrapper that is done but lies under another, with what it has replaced.
_retired: dict[int, tuple[Any, Any]] = {}


@contextmanager
def patched(owner: Any, attribute: str, wrapper: Any) -> Iterator[None]:
    """Set the attribute for this context.

    A wrapper that another has been put over stays until that one goes, so it must then hand every
    call on. If the other is the program's own, it stays for good.
    """
    with _lock:
        replaced = vars(owner).get(attribute, _INHERITED)
        setattr(owner, attribute, wrapper)
    try:
        yield
    finally:
        with _lock:
            _retired[id(wrapper)] = wrapper, replaced
            while top := _retired.pop(id(vars(owner).get(attribute)), None):
                if top[1] is _INHERITED:
                    delattr(owner, attribute)
                else:
                    setattr(owner, attribute, top[1])
