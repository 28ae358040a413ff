"""Writing command lines, such as the one that runs a cell again with the options that it had."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from conformance.baselines.selection import Run, SelectedCase
from conformance.baselines.suite import Suite
from conformance.data.options import Limits, RunOptions
from conformance.data.pipelines import BACKEND_PREFIX, FLOW_PREFIX, split_stage
from conformance.data.results import LOAD

_PREFIXES = {"--backend": BACKEND_PREFIX, "--flow": FLOW_PREFIX}


def spell_flags(flags: Mapping[str, Any]) -> Iterator[str]:
    """Yield the words of a command line. `flags` has each flag's value, which is false if unset.

    A list repeats its flag, and a tuple is the several words of one value.
    """
    for flag, given in flags.items():
        for value in filter(None, given if isinstance(given, list) else [given]):
            parts = value if isinstance(value, tuple) else [value]
            yield from [flag] if value is True else [flag, *map(str, parts)]


def judging_flags(options: RunOptions) -> dict[str, Any]:
    """Return the flags of `conformance run` that say how each cell is run and judged."""
    limits = options.limits
    return {
        "--root": options.root,
        "--device": options.device != "cpu" and options.device,
        "--snapshots": options.snapshots,
        "--no-snapshots": options.no_snapshots,
        "--allow-drift": options.allow_drift,
        "--defect": options.defect,
        "--strict": options.strict,
        "--timeout": limits.seconds != Limits().seconds and f"{limits.seconds:g}",
        "--memory": limits.memory_mb,
    }


def rerun_command(command: str, target: str, pipeline: str, flags: Mapping[str, Any]) -> str:
    words = spell_flags({"--pipeline": pipeline != LOAD and pipeline, **flags})
    return shlex.join(["conformance", command, target, *words])


def rerun_case(run: Run, case: SelectedCase, pipeline: str) -> str:
    """Return the command for a cell of a suite, which plain pytest may have run."""
    flags = judging_flags(run.options) | {
        "--root": Suite.around(case.file) != case.suite and run.short(case.suite.root),
        "--snapshots": run.options.snapshots and run.short(run.options.snapshots),
    }
    return rerun_command("run", run.short(case.file), pipeline, flags)


def narrow_to(pipeline: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the values of an audit's options that are for its other pipelines.

    With them, it would run another backend or flow too, or refuse a stage that it does not have.
    """
    return {
        flag: [value for value in given if _concerns(pipeline, flag, value)]
        if isinstance(given, list)
        else given
        for flag, given in options.items()
    }


def _concerns(pipeline: str, flag: str, value: str) -> bool:
    if flag in _PREFIXES:
        return ":" in value and _PREFIXES[flag] + value.rpartition(":")[2] == pipeline
    if flag not in ("--pass", "--stage", "--stop-after"):
        return True
    named, stage = split_stage(value.partition("=")[0])
    if named:
        return named == pipeline
    if pipeline.startswith(FLOW_PREFIX):
        return flag == "--stop-after"
    from conformance.capture.plan import load_pipeline

    own = load_pipeline(pipeline)
    return stage in (own.pass_stages if flag == "--pass" else own.stages + own.optional_stages)
