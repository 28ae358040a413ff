"""Which pipelines, stages and passes a case asks for, and whether those exist."""

from collections.abc import Iterable

from conformance.basics.errors import InputError, unknown
from conformance.capture.registry import load_pipeline
from conformance.spec.case import Case, Pass
from conformance.spec.expectations import as_names
from conformance.spec.pipelines import (
    DEFAULT_PIPELINES,
    PASS_PREFIX,
    check_pipeline_name,
    names_stage,
    pipeline_names,
    split_stage,
)


def pipelines_of(case: Case) -> tuple[str, ...]:
    return DEFAULT_PIPELINES if case.pipelines is None else tuple(dict.fromkeys(case.pipelines))


def pass_stage(fn: Pass) -> str:
    return PASS_PREFIX + getattr(fn, "__name__", type(fn).__name__)


def passes_at(case: Case, pipeline: str, stage: str) -> list[Pass]:
    return [
        fn
        for reference, passes in case.passes.items()
        if names_stage([reference], pipeline, stage)
        for fn in passes
    ]


def planned_stages(case: Case, name: str) -> list[str]:
    """The stages of one pipeline that this case runs, its passes among them."""
    pipeline = load_pipeline(name)
    asked = [stage for stage in pipeline.optional_stages if names_stage(case.stages, name, stage)]
    planned: list[str] = []
    for stage in pipeline.stages:
        if (name, stage, case.joint_from) == ("aot_joint", "captured", "module"):
            continue
        planned += _with_passes(case, name, stage)
        if names_stage(case.stop_after, name, stage):
            break
    return planned + [each for stage in asked for each in _with_passes(case, name, stage)]


def _with_passes(case: Case, name: str, stage: str) -> list[str]:
    passes = passes_at(case, name, stage) if stage in load_pipeline(name).pass_stages else []
    return [stage, *map(pass_stage, passes)]


def validate(case: Case) -> None:
    """Raise an InputError for the first name in the case that names nothing."""
    names = pipelines_of(case)
    if not names:
        raise InputError("`pipelines` is empty")
    _validate_pass_lists(case)
    pipelines = {name: load_pipeline(name) for name in names}
    planned = {name: planned_stages(case, name) for name in names}
    for name, stages in planned.items():
        twice = {stage for stage in stages if stages.count(stage) > 1}
        if twice:
            raise InputError(f"two passes in {name} would both be the stage {min(twice)!r}")

    every = {name: [*each.stages, *each.optional_stages] for name, each in pipelines.items()}
    _validate_references("`stages`", case.stages, every)
    _validate_references("`stop_after`", case.stop_after, every)
    attachable = {
        name: [stage for stage in each.pass_stages if stage in planned[name]]
        for name, each in pipelines.items()
    }
    _validate_references("`passes`", case.passes, attachable)
    for expectation in case.expect:
        _validate_references("`expect`", as_names(expectation.stage), planned)
    if case.expect and set(names) == {"eager"}:
        raise InputError("`expect` needs a pipeline with graphs, and eager has none")
    stages = [rejects.where for rejects in case.rejects if rejects.where not in names]
    _validate_references("`rejects`", stages, planned)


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
        known = stages[pipeline] if pipeline else [s for each in stages.values() for s in each]
        if stage in known:
            continue
        if stage in _all_stage_names():
            raise InputError(
                f"{field} names the stage {reference!r}, which is not among those it can name "
                f"in this case: {', '.join(dict.fromkeys(known)) or 'none'}"
            )
        raise InputError(f"{field}: {unknown('stage', stage, known or _all_stage_names())}")


def _all_stage_names() -> set[str]:
    pipelines = map(load_pipeline, pipeline_names())
    return {stage for each in pipelines for stage in (*each.stages, *each.optional_stages)}
