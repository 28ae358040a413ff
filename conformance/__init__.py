"""Checks that FX node metadata stays true through PyTorch's compilers."""

import importlib
from typing import TYPE_CHECKING

from conformance.basics.errors import InputError, UnsupportedError
from conformance.spec.case import Case, Mesh, Probe, Rejects, Stage, Tolerance
from conformance.spec.expectations import Kernel, Node

if TYPE_CHECKING:
    from conformance.auditing.api import Audit, AuditError, audit
    from conformance.auditing.syrupy_extension import MetadataSnapshot
    from conformance.watching.api import watch

__all__ = [
    "Audit",
    "AuditError",
    "Case",
    "InputError",
    "Kernel",
    "Mesh",
    "MetadataSnapshot",
    "Node",
    "Probe",
    "Rejects",
    "Stage",
    "Tolerance",
    "UnsupportedError",
    "audit",
    "watch",
]
_MODULES = {"MetadataSnapshot": "auditing.syrupy_extension", "watch": "watching.api"}


def __getattr__(name: str) -> object:
    # The audit brings most of the package with it, which a case file has no use for.
    if name in __all__:
        module = _MODULES.get(name, "auditing.api")
        return getattr(importlib.import_module(f"conformance.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
