"""All of a case but its model: the pipeline, stages, passes and options that lead to a finding."""

import textwrap
from collections.abc import Mapping
from itertools import islice
from typing import Any

from msgspec.structs import replace

from conformance.data.plain import Plain
from conformance.data.results import Cell, Finding
from conformance.report.places import way_to
from conformance.reproducer.model_source import bracketed
from conformance.reproducer.statements import sorted_imports
from conformance.reproducer.targets import Definitions, function_name
from conformance.spec.pipelines import BACKEND_PREFIX, names_stage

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


class Setting(Plain, frozen=True):
    """A function of the user's is named as on the command line: `FILE.py:FUNCTION`."""

    pipeline: str
    stop_after: str
    stages: tuple[str, ...]
    passes: tuple[tuple[str, str], ...]  # each with its stage
    options: dict[str, str]  # as source
    context: str | None
    backend: str | None

    def optional(self) -> list[str]:
        return [*(each for _, each in self.passes), *self.options, *filter(None, [self.context])]

    def without(self, name: str) -> "Setting":
        return replace(
            self,
            passes=tuple(each for each in self.passes if each[1] != name),
            options={key: value for key, value in self.options.items() if key != name},
            context=None if self.context == name else self.context,
        )

    def functions(self) -> list[str]:
        named = (*(each for _, each in self.passes), self.context, self.backend)
        return [each for each in named if each and each != LABELLER]


def setting_of(options: Mapping[str, Any], cell: Cell, finding: Finding) -> Setting:
    """`options` are those of a command line, whose functions each have their `text`."""
    way = way_to(cell, finding.stage)
    added = [each for each in way if names_stage(options.get("stages", ()), cell.pipeline, each)]
    passes = [(next(iter(way)), LABELLER)] if finding.check == "annotations" else []
    for stage, names in way.items():
        given = options.get("passes", {}).items()
        at_stage = (
            f for where, fs in given if names_stage([where], cell.pipeline, stage) for f in fs
        )
        passes += [(stage, each.text) for each in islice(at_stage, len(names))]
    backends = (
        f for f in options.get("backends", ()) if BACKEND_PREFIX + f.__name__ == cell.pipeline
    )
    return Setting(
        cell.pipeline,
        stop_after=[each for each in way if each not in added][-1],
        stages=tuple(added),
        passes=tuple(passes),
        options={name: repr(options[name]) for name in _LITERAL if options.get(name)},
        context=options["context"].text if options.get("context") else None,
        backend=next((each.text for each in backends), None),
    )


def case_text(setting: Setting, own: Definitions, model: str, fields: list[str], about: str) -> str:
    """`own` defines the user's functions, and `fields` name what `model` defines."""
    by_stage: dict[str, list[str]] = {}
    for stage, each in setting.passes:
        by_stage.setdefault(stage, []).append(function_name(each))
    passes = ", ".join(f'"{stage}": [{", ".join(names)}]' for stage, names in by_stage.items())
    fields = [
        *fields,
        f'pipelines=["{setting.pipeline}"]',
        f'stop_after=["{setting.stop_after}"]',
        *(f'stages=["{each}"]' for each in setting.stages),
        *[f"passes={{{passes}}}"] * bool(passes),
        *(f"{name}={value}" for name, value in setting.options.items()),
        *([f"context={function_name(setting.context)}"] if setting.context else []),
        *([f"backends=[{function_name(setting.backend)}]"] if setting.backend else []),
    ]
    declared = [
        "Case",
        *(name.title() for name in ("mesh", "tolerance") if name in setting.options),
    ]
    imports = [*own.imports, "import torch", f"from conformance import {', '.join(declared)}"]
    labelling = _LABELLING * any(each == LABELLER for _, each in setting.passes)
    parts = [sorted_imports(imports), own.body, labelling, model, bracketed("case = Case(", fields)]
    summary = textwrap.fill(about.replace("\\", "\\\\").replace('"', "'"), 97)
    return f'"""{summary}.\n\n{CASE_START}\n"""\n\n' + "\n\n\n".join(filter(None, parts)) + "\n"
