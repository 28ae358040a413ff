"""Finding the pipelines, stages and passes that a case asks for, and checking that they exist."""

import importlib
from collections.abc import Iterable

from conformance.data.case import Case, Pass, as_names
from conformance.data.entry_points import load_extension
from conformance.data.errors import InputError, unknown
from conformance.data.pipelines import (
    BACKEND_PREFIX,
    ENTRY_POINTS,
    FLOW_PREFIX,
    PASS_PREFIX,
    Pipeline,
    built_in_names,
    check_pipeline_name,
    name_of,
    names_stage,
    pipeline_names,
    selected_pipelines,
    split_stage,
)

# The modules of the pipelines that are named after a function of the user's.
_MODULE_BY_PREFIX = {BACKEND_PREFIX: "backend", FLOW_PREFIX: "flows.steps"}


def load_pipeline(name: str) -> Pipeline:
    """Import a pipeline by name: a built-in one, a backend's, a flow's or another package's."""
    check_pipeline_name(name)
    modules = [module for prefix, module in _MODULE_BY_PREFIX.items() if name.startswith(prefix)]
    if not modules and name not in built_in_names():
        return load_extension(ENTRY_POINTS, name, Pipeline)
    module = modules[0] if modules else f"pipelines.{name}"
    pipeline: Pipeline = importlib.import_module(f"conformance.capture.{module}").PIPELINE
    return pipeline


def pipelines_of(case: Case) -> tuple[str, ...]:
    return selected_pipelines(case.pipelines, case.flows, case.backends)


def pass_stage(fn: Pass) -> str:
    """Return the name of the stage that shows a graph after this pass."""
    return PASS_PREFIX + getattr(fn, "__name__", type(fn).__name__)


def passes_at(case: Case, pipeline: str, stage: str) -> list[Pass]:
    return [
        fn
        for reference, passes in case.passes.items()
        if names_stage([reference], pipeline, stage)
        for fn in passes
    ]


def planned_stages(case: Case, name: str) -> list[str]:
    """List the stages of one pipeline that this case runs, its passes among them."""
    pipeline = load_pipeline(name)
    asked = [stage for stage in pipeline.optional_stages if names_stage(case.stages, name, stage)]
    planned: list[str] = []
    for stage in pipeline.stages:
        if (name, stage, case.joint_from) == ("aot_joint", "captured", "module"):
            continue
        planned += _with_passes(case, name, stage)
        if names_stage(case.stop_after, name, stage):
            break
    if name.startswith(FLOW_PREFIX):
        return _expected_of_flow(case, name)
    return planned + [step for stage in asked for step in _with_passes(case, name, stage)]


def _expected_of_flow(case: Case, flow: str) -> list[str]:
    """List the stages that expectations name, and that no other pipeline of the case has."""
    others = (pipeline for pipeline in pipelines_of(case) if not pipeline.startswith(FLOW_PREFIX))
    taken = {(None, stage) for pipeline in others for stage in planned_stages(case, pipeline)}
    named = {
        split_stage(reference): None for one in case.expect for reference in as_names(one.stage)
    }
    wanted = (key[1] for key in named if key[0] in (None, flow) and key not in taken)
    return list(dict.fromkeys(wanted))


def _with_passes(case: Case, name: str, stage: str) -> list[str]:
    passes = passes_at(case, name, stage) if stage in load_pipeline(name).pass_stages else []
    return [stage, *map(pass_stage, passes)]


def validate(case: Case) -> None:
    """Raise an InputError for the first name in the case that names nothing."""
    names = pipelines_of(case)
    if not names:
        raise InputError("`pipelines` is empty")
    _validate_pass_lists(case)
    _validate_functions(case, names)
    pipelines = {name: load_pipeline(name) for name in names}
    planned = {name: planned_stages(case, name) for name in names}
    for name, stages in planned.items():
        twice = {stage for stage in stages if stages.count(stage) > 1}
        if twice:
            raise InputError(f"two passes in {name} would both be the stage {min(twice)!r}")

    every = {
        name: [*pipeline.stages, *pipeline.optional_stages] for name, pipeline in pipelines.items()
    }
    _validate_references("`stages`", case.stages, every)
    _validate_references("`stop_after`", _outside_flows(case.stop_after, names), every)
    attachable = {
        name: [stage for stage in pipeline.pass_stages if stage in planned[name]]
        for name, pipeline in pipelines.items()
    }
    _validate_references("`passes`", case.passes, attachable)
    for expectation in case.expect:
        _validate_references(
            "`expect`", _outside_flows(as_names(expectation.stage), names), planned
        )
    if case.expect and set(names) == {"eager"}:
        raise InputError("`expect` needs a pipeline with graphs, and eager has none")
    stages = [rejects.where for rejects in case.rejects if rejects.where not in names]
    _validate_references("`rejects`", _outside_flows(stages, names), planned)


def _outside_flows(references: Iterable[str], pipelines: Iterable[str]) -> list[str]:
    """Drop the references that may name a flow's stage, as those are not known until it runs."""
    flows = [name for name in pipelines if name.startswith(FLOW_PREFIX)]
    return [
        reference
        for reference in references
        if not flows or split_stage(reference)[0] not in (None, *flows)
    ]


def _validate_functions(case: Case, pipelines: Iterable[str]) -> None:
    flows = [FLOW_PREFIX + name_of(flow) for flow in case.flows]
    own = [*flows, *(BACKEND_PREFIX + name_of(backend) for backend in case.backends)]
    if twice := {name for name in own if own.count(name) > 1}:
        raise InputError(f"two functions would both be the pipeline {min(twice)!r}")
    for name in pipelines:
        if name.startswith(FLOW_PREFIX) and name not in flows:
            raise unknown("flow", name, flows)


def _validate_pass_lists(case: Case) -> None:
    for stage, passes in case.passes.items():
        if not isinstance(passes, list | tuple) or not all(map(callable, passes)):
            raise InputError(f"`passes[{stage!r}]` must be a list of functions")


def _validate_references(
    field: str, references: Iterable[str], stages: dict[str, list[str]]
) -> None:
    for reference in references:
        pipeline, stage = split_stage(reference)
        if pipeline is not None and pipeline not in stages:
            check_pipeline_name(pipeline)
            raise InputError(f"{field} names {reference!r}, but the case does not run {pipeline}")
        known = stages[pipeline] if pipeline else [s for names in stages.values() for s in names]
        if stage in known:
            continue
        if stage in _all_stage_names():
            raise InputError(
                f"{field} names the stage {reference!r}, but in this case it can only name: "
                f"{', '.join(dict.fromkeys(known)) or 'none'}"
            )
        raise InputError(f"{field}: {unknown('stage', stage, known or _all_stage_names())}")


def _all_stage_names() -> set[str]:
    pipelines = map(load_pipeline, pipeline_names())
    return {
        stage for pipeline in pipelines for stage in (*pipeline.stages, *pipeline.optional_stages)
    }
