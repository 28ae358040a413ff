"""From a pipeline's name to its code, in `pipelines/` or in another package."""

import importlib

from conformance.basics.entry_points import load_extension
from conformance.spec.pipelines import (
    BACKEND_PREFIX,
    ENTRY_POINTS,
    FLOW_PREFIX,
    Pipeline,
    built_in_names,
    check_pipeline_name,
)

_FAMILIES = {BACKEND_PREFIX: "_backend", FLOW_PREFIX: "flows.steps"}


def load_pipeline(name: str) -> Pipeline:
    check_pipeline_name(name)
    file = next((each for prefix, each in _FAMILIES.items() if name.startswith(prefix)), name)
    if file == name and name not in built_in_names():
        return load_extension(ENTRY_POINTS, name, Pipeline)
    pipeline: Pipeline = importlib.import_module(f"{__package__}.pipelines.{file}").PIPELINE
    return pipeline
