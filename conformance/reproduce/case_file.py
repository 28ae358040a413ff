"""Writing a case file around a model, with the pipeline, passes and options of a finding."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any

from msgspec.structs import replace

from conformance.data.annotations import users_faulty_keys
from conformance.data.pipelines import BACKEND_PREFIX, FLOW_PREFIX, names_stage
from conformance.data.plain import Plain
from conformance.data.results import Cell, Finding
from conformance.report.places import list_passes
from conformance.reproduce.model_source import bracket
from conformance.reproduce.source import Definitions, function_name, sort_imports

CASE_START = "Written by `conformance reproduce`."
LABELLER = "label_modules"
# What an audit does to the first graph, as a pass that a script can hold.
_LABELLING = f"""\
def {LABELLER}(module):
    for node in module.graph.nodes:
        for path, _ in node.meta.get("nn_module_stack", {{}}).values():
            if path and node.op.startswith("call"):
                node.meta["custom"] = {{**node.meta.get("custom", {{}}), "module": path}}"""
_LITERAL = ("inference", "dynamic", "config", "export_options", "tolerance", "mesh")


class CaseSetup(Plain, frozen=True):
    """All of a case but its model. A user's function is named as `FILE.py:FUNCTION`."""

    pipeline: str
    stages: dict[str, list[str]]  # the fields `stages` and `stop_after`
    passes: tuple[tuple[str, str], ...]  # each with its stage
    options: dict[str, str]  # as source
    context: str | None
    own: dict[str, str]  # the function behind the pipeline, by its field

    def optional(self) -> list[str]:
        """List the passes, options and context, which the shrinker may try to leave out."""
        return [*(name for _, name in self.passes), *self.options, *filter(None, [self.context])]

    def without(self, name: str) -> "CaseSetup":
        return replace(
            self,
            passes=tuple(pair for pair in self.passes if pair[1] != name),
            options={key: value for key, value in self.options.items() if key != name},
            context=None if self.context == name else self.context,
        )

    def functions(self) -> tuple[str, ...]:
        """List the user's functions that the case needs."""
        named = (*(name for _, name in self.passes), self.context, *self.own.values())
        return tuple(name for name in named if name and name != LABELLER)


def needs_labels(finding: Finding) -> bool:
    """Whether only the labels that an audit gives to modules' calls show the finding."""
    is_users = users_faulty_keys(finding.expected, finding.actual)
    return finding.check == "annotations" and not is_users


def read_setup(options: Mapping[str, Any], cell: Cell, finding: Finding) -> CaseSetup:
    """Take from an audit's options what is needed to reach the finding's stage.

    `options` are those of a command line, so each function in them is a `NamedFunction`.
    """
    stages, pipeline = list_passes(cell, finding.stage), cell.pipeline
    added = [stage for stage in stages if names_stage(options.get("stages", ()), pipeline, stage)]
    is_labelled = needs_labels(finding) and not pipeline.startswith(FLOW_PREFIX)
    passes = [(next(iter(stages)), LABELLER)] if is_labelled else []
    for stage, names in stages.items():
        given = options.get("passes", {}).items()
        at_stage = (f for where, fs in given if names_stage([where], pipeline, stage) for f in fs)
        passes += [(stage, function.text) for function in islice(at_stage, len(names))]
    return CaseSetup(
        pipeline,
        stages={
            "stages": added,
            "stop_after": [stage for stage in stages if stage not in added][-1:],
        },
        passes=tuple(passes),
        options={name: repr(options[name]) for name in _LITERAL if options.get(name)},
        context=options["context"].text if options.get("context") else None,
        own={
            field: function.text
            for field, prefix in (("backends", BACKEND_PREFIX), ("flows", FLOW_PREFIX))
            for function in options.get(field, ())
            if prefix + function.__name__ == pipeline
        },
    )


def write_case(
    setup: CaseSetup, own: Definitions, model: str, fields: list[str], about: str
) -> str:
    """Write a case file.

    `own` defines the user's functions, `model` is the model's source, and `fields` are the
    arguments of `Case` that refer to it.
    """
    declared = [name.title() for name in ("mesh", "tolerance") if name in setup.options]
    imports = [
        *own.imports,
        "import torch",
        f"from conformance import {', '.join(['Case', *declared])}",
    ]
    labelling = _LABELLING if LABELLER in setup.optional() else ""
    case = bracket("case = Case(", [*fields, *_write_fields(setup)])
    parts = [sort_imports(imports), own.body, labelling, model, case]
    summary = textwrap.fill(about.replace("\\", "\\\\").replace('"', "'"), 97)
    return f'"""{summary}.\n\n{CASE_START}\n"""\n\n' + "\n\n\n".join(filter(None, parts)) + "\n"


def _write_fields(setup: CaseSetup) -> Iterator[str]:
    yield f'pipelines=["{setup.pipeline}"]'
    yield from (f"{field}={json.dumps(names)}" for field, names in setup.stages.items() if names)
    passes = [
        f'"{stage}": [{", ".join(function_name(name) for _, name in its)}]'
        for stage, its in groupby(setup.passes, lambda pair: pair[0])
    ]
    if passes:
        yield f"passes={{{', '.join(passes)}}}"
    yield from (f"{name}={value}" for name, value in setup.options.items())
    if setup.context:
        yield f"context={function_name(setup.context)}"
    yield from (f"{field}=[{function_name(function)}]" for field, function in setup.own.items())
