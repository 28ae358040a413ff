"""What this torch and machine can do, by the names that a case's `requires` takes."""

import pkgutil
from collections.abc import Callable, Iterable

import torch

from conformance.data.case import OPTIONAL_PACKAGES
from conformance.data.errors import MissingFeatureError, UnsupportedError, unknown
from conformance.torch_internals.names import TABLE

_PATHS = {
    "annotate": "torch.fx.traceback.annotate",
    "annotate_fn": "torch.fx.traceback.annotate_fn",
    "joint_capture": "torch._dynamo.functional_export.dynamo_graph_capture_for_export",
}
_TESTS: dict[str, Callable[[str], bool]] = {
    "cuda": lambda device: device == "cuda",
    "cpu": lambda device: device == "cpu",
    "distributed": lambda _device: torch.distributed.is_available(),
}


def has_feature(name: str, device: str) -> bool:
    """Whether a feature is there: one named above, or the dotted path of anything."""
    if name in _TESTS:
        return _TESTS[name](device)
    if name not in (*_PATHS, *OPTIONAL_PACKAGES) and "." not in name:
        raise unknown("feature", name, [*_PATHS, *OPTIONAL_PACKAGES, *_TESTS])
    path = _PATHS.get(name, name)
    if entry := next((each for each in TABLE if each.path == path), None):
        return entry.get() is not None
    try:
        pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return False
    return True


def require(names: Iterable[str], device: str) -> None:
    """Raise an UnsupportedError that names the features which are missing, if any is."""
    if missing := [name for name in names if not has_feature(name, device)]:
        error = (
            MissingFeatureError if all(map(_is_the_same_everywhere, missing)) else UnsupportedError
        )
        raise error(f"needs {', '.join(missing)}")


def _is_the_same_everywhere(name: str) -> bool:
    """Whether the release of torch and the device alone decide that the feature is there."""
    return name in ("cpu", "cuda") or _PATHS.get(name, name).startswith("torch.")
