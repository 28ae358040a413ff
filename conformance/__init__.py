"""Checks that FX node metadata stays true through PyTorch's compilers."""

import importlib
from typing import TYPE_CHECKING

from conformance.data.case import Case, Kernel, Mesh, Node, Probe, Rejects, Tolerance
from conformance.data.case import FlowStage as Stage
from conformance.data.errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from conformance.capture.mending import keep_metadata
    from conformance.run.audit.api import Audit, AuditError, audit
    from conformance.run.audit.pass_check import check_pass
    from conformance.run.audit.syrupy_extension import MetadataSnapshot
    from conformance.run.watch.api import watch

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
    "check_pass",
    "keep_metadata",
    "watch",
]
_MODULES = {
    "MetadataSnapshot": "run.audit.syrupy_extension",
    "watch": "run.watch.api",
    "check_pass": "run.audit.pass_check",
    "keep_metadata": "capture.mending",
}


def __getattr__(name: str) -> object:
    # The audit brings most of the package with it, which a case file has no use for.
    if name in __all__:
        module = _MODULES.get(name, "run.audit.api")
        return getattr(importlib.import_module(f"conformance.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
