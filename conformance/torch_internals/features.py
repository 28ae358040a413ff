"""What this torch and machine can do, by the names that a case's `requires` takes."""

import pkgutil
from collections.abc import Callable, Iterable

import torch

from conformance.data.case import OPTIONAL_PACKAGES
from conformance.data.errors import MissingFeatureError, UnsupportedError, unknown

_IN_EVERY_RELEASE = ("annotate", "annotate_fn", "joint_capture")
_TESTS: dict[str, Callable[[str], bool]] = {
    "cuda": lambda device: device == "cuda",
    "cpu": lambda device: device == "cpu",
    "distributed": lambda _device: torch.distributed.is_available(),
}


def has_feature(name: str, device: str) -> bool:
    """Whether a feature is there: one named above, or the dotted path of anything."""
    if name in _TESTS:
        return _TESTS[name](device)
    if name in _IN_EVERY_RELEASE:
        return True
    if name not in OPTIONAL_PACKAGES and "." not in name:
        raise unknown("feature", name, [*_IN_EVERY_RELEASE, *OPTIONAL_PACKAGES, *_TESTS])
    try:
        pkgutil.resolve_name(name)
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
    return name in ("cpu", "cuda") or name.startswith("torch.")
