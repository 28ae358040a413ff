"""All that a package needs to add a pipeline, a field or a rule. docs/extending.md shows how.

Import from here: the modules behind these names may move. `Capture`, `StageRun`, `Program`,
`START` and `Instance` import torch when they are first used, and the others never do.
"""

import importlib
from typing import TYPE_CHECKING

from conformance.data.errors import UnsupportedError
from conformance.data.pipelines import Pipeline
from conformance.data.trace import GraphNode
from conformance.judge.field import Field, LiveNode, Script, SnapshotText, StageKind, is_a
from conformance.judge.rule import CORRECT, UNJUDGED, Exempt, Fault, Outcome, Rule, Subject

if TYPE_CHECKING:
    from conformance.capture.program import Program
    from conformance.capture.stages import START, Capture, StageRun
    from conformance.eager.instance import Instance

__all__ = [
    "CORRECT",
    "START",
    "UNJUDGED",
    "Capture",
    "Exempt",
    "Fault",
    "Field",
    "GraphNode",
    "Instance",
    "LiveNode",
    "Outcome",
    "Pipeline",
    "Program",
    "Rule",
    "Script",
    "SnapshotText",
    "StageKind",
    "StageRun",
    "Subject",
    "UnsupportedError",
    "is_a",
]

_NEED_TORCH = {
    "Capture": "capture.stages",
    "START": "capture.stages",
    "StageRun": "capture.stages",
    "Instance": "eager.instance",
    "Program": "capture.program",
}


def __getattr__(name: str) -> object:
    # A rule is a function of plain data, and its own tests need not wait for torch.
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"conformance.{_NEED_TORCH[name]}"), name)
