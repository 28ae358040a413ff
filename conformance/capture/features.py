"""What this torch and machine can do. Features are detected, never inferred from a version."""

import pkgutil
from collections.abc import Callable, Iterable

import torch

from conformance.basics.errors import UnsupportedError, unknown
from conformance.spec.case import OPTIONAL_PACKAGES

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
    """`name` is one of the names above, or the dotted path of anything in any package."""
    if name in _TESTS:
        return _TESTS[name](device)
    if name not in (*_PATHS, *OPTIONAL_PACKAGES) and "." not in name:
        raise unknown("feature", name, [*_PATHS, *OPTIONAL_PACKAGES, *_TESTS])
    try:
        pkgutil.resolve_name(_PATHS.get(name, name))
    except (ImportError, AttributeError):
        return False
    return True


def require(names: Iterable[str], device: str) -> None:
    missing = [name for name in names if not has_feature(name, device)]
    if missing:
        raise UnsupportedError(f"needs {', '.join(missing)}")
