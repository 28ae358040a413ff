"""Everything that a package needs to add a pipeline or a rule. docs/extending.md shows how.

Import from here: the modules behind these names may move. `Capture`, `StageRun`, `Program`,
`START` and `Instance` import torch when they are first used, and the others never do.
"""

import importlib
from typing import TYPE_CHECKING

from conformance.basics.errors import UnsupportedError
from conformance.rules.rule import CORRECT, UNJUDGED, Exempt, Fault, Outcome, Rule, Subject
from conformance.spec.pipelines import Pipeline

if TYPE_CHECKING:
    from conformance.eager.instance import Instance
    from conformance.pipelines.recording.program import Program
    from conformance.pipelines.recording.stages import START, Capture, StageRun

__all__ = [
    "CORRECT",
    "START",
    "UNJUDGED",
    "Capture",
    "Exempt",
    "Fault",
    "Instance",
    "Outcome",
    "Pipeline",
    "Program",
    "Rule",
    "StageRun",
    "Subject",
    "UnsupportedError",
]

_NEED_TORCH = {
    "Capture": "pipelines.recording.stages",
    "START": "pipelines.recording.stages",
    "StageRun": "pipelines.recording.stages",
    "Instance": "eager.instance",
    "Program": "pipelines.recording.program",
}


def __getattr__(name: str) -> object:
    # A rule is a function of plain data, and its own tests need not wait for torch.
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"conformance.{_NEED_TORCH[name]}"), name)
