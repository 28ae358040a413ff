"""Generate the pages of docs/generated/ that describe the rules, the Python names and the files."""

from collections import defaultdict
from collections.abc import Iterator

import click

from conformance.data.annotations import TORCH_KEYS
from conformance.judge.census import KEYS_BY_REASON
from conformance.judge.field import StageKind
from conformance.judge.fields import OTHER_CHECKS, built_in_fields, requirement
from conformance.judge.leniencies import Leniency
from tools.docs.definitions import describe_method, describe_python, describe_stored
from tools.docs.markdown import code, table
from tools.project import GENERATED, regenerate, run

# Where each public name is defined, under `conformance/`.
PUBLIC = {
    "audit": "run/audit/api.py:audit",
    "watch": "run/watch/api.py:watch",
    "check_pass": "run/audit/pass_check.py:check_pass",
    "keep_metadata": "capture/mending.py:keep_metadata",
    "Audit": "run/audit/api.py:Audit",
    "AuditError": "run/audit/api.py:AuditError",
    "InputError": "data/errors.py:InputError",
    "UnsupportedError": "data/errors.py:UnsupportedError",
    "MetadataSnapshot": "run/audit/syrupy_extension.py:MetadataSnapshot",
    "Stage": "data/case.py:FlowStage",
    "Case": "data/case.py:Case",
    "Node": "data/case.py:Node",
    "Kernel": "data/case.py:Kernel",
    "Rejects": "data/case.py:Rejects",
    "Mesh": "data/case.py:Mesh",
    "Tolerance": "data/case.py:Tolerance",
    "Probe": "data/case.py:Probe",
}
EXTENDING = {
    "Rule": "judge/rule.py:Rule",
    "Subject": "judge/rule.py:Subject",
    "Fault": "judge/rule.py:Fault",
    "Exempt": "judge/rule.py:Exempt",
    "Field": "judge/field.py:Field",
    "LiveNode": "judge/field.py:LiveNode",
    "SnapshotText": "judge/field.py:SnapshotText",
    "Script": "judge/field.py:Script",
    "Pipeline": "data/pipelines.py:Pipeline",
    "Instance": "eager/instance.py:Instance",
    "Program": "capture/program.py:Program",
}
METHODS = {
    "Capture.instance": "capture/stages.py:Capture",
    "Capture.record": "capture/stages.py:Capture",
    "StageRun.run": "capture/recorder.py:Recorder",
    "StageRun.execute": "capture/stages.py:StageRun",
}
# The classes that each kind of file holds, by module.
REPORT = {
    "data/results.py": "Report Environment Shard Rating Cell Finding Coverage FieldTally "
    "AccountItem",
    "data/trace.py": "Culprit Frame Stage Raised Graph GraphNode KernelMap Launch",
}
DIFF = {"report/diff/reports.py": "Diff Change"}


def fields_page() -> Iterator[str]:
    fields = built_in_fields()
    yield "# Fields"
    yield "[How a node is judged](../reference/rules.md) says where the true values come from."
    yield "## What each rule requires"
    yield (
        "torch *promises* a field where its documentation or its verifier says so. It *intends* a "
        "field where it has code to carry it, and tools rely on that. Paths are in torch's source."
    )
    yield table(
        ["rule", "keys", "requires", "who says so"],
        (
            [f"`{name}`", code(field.keys), required.text, f"{required.authority}."]
            for name, field in fields.items()
            if (required := requirement(name))
        ),
    )
    yield f"The checks that are about no field are {code(OTHER_CHECKS)}."
    yield "## Which rules apply at each stage"
    yield (
        "A pass has the rules of its stage. Non-strict export's `joint` has no `source_fn`, "
        "because AOTAutograd does not carry `torch_fn` to backward nodes."
    )
    yield table(
        ["stage", "rules"],
        (
            [kind.value, code(name for name, field in fields.items() if kind in field.due)]
            for kind in StageKind
        ),
    )
    yield "## Leniencies"
    yield "In these cases a node passes without an exact match. `-v` counts the uses of each."
    yield table(
        ["leniency", "what it exempts", "reason"],
        ([leniency.text, _describe_use(leniency), leniency.reason] for leniency in Leniency),
    )
    yield "## Keys that no rule judges"
    yield table(["keys", "why not"], ([code(keys), why] for why, keys in KEYS_BY_REASON.items()))
    yield (
        'torch also writes these keys into `meta["custom"]`. They are ignored unless an '
        f"expectation names them: {code(sorted(TORCH_KEYS))}."
    )


def _describe_use(leniency: Leniency) -> str:
    """Say which outcomes of which rules the leniency replaces, if it is an exemption."""
    rules_by_kinds = defaultdict(list)
    for name, field in built_in_fields().items():
        for exemption in field.exemptions:
            if exemption.leniency is leniency:
                rules_by_kinds[exemption.kinds].append(name)
    uses = (f"{', '.join(kinds)} in {code(rules)}" for kinds, rules in rules_by_kinds.items())
    return "; ".join(uses)


def python_page() -> Iterator[str]:
    yield "# Python names"
    yield "## In `conformance`"
    for name, place in PUBLIC.items():
        yield from [f"### {name}", describe_python(place)]
    yield "## In `conformance.extending`"
    for name, place in EXTENDING.items():
        yield from [f"### {name}", describe_python(place)]
    for name, place in METHODS.items():
        yield from [f"### {name}", describe_method(place, name.partition(".")[2])]


def files_page() -> Iterator[str]:
    yield "# The keys of stored files"
    yield "## Known defects"
    yield "[Known defects](../reference/known-defects.md) has an example."
    yield "### Defect"
    yield describe_stored("baselines/defects.py:Defect", without=("is_shipped",))
    yield "### Match"
    yield describe_stored("baselines/matching.py:Match")
    yield "## The JSON report"
    yield (
        "A report, a cell and a finding have all their keys. Elsewhere, a key is left out if it "
        "has its default value. The types are in `conformance.results` and `conformance.trace`."
    )
    yield from _describe_classes(REPORT)
    yield "## The JSON of a diff"
    yield from _describe_classes(DIFF)


def _describe_classes(names_by_file: dict[str, str]) -> Iterator[str]:
    for file, names in names_by_file.items():
        for name in names.split():
            yield from [f"### {name}", describe_stored(f"{file}:{name}")]


@click.command()
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if a page is out of date.")
def main(check: bool) -> None:
    pages = {"fields.md": fields_page(), "python.md": python_page(), "files.md": files_page()}
    for name, paragraphs in pages.items():
        regenerate(GENERATED / name, "tools.docs.reference", "\n\n".join(paragraphs), check=check)


if __name__ == "__main__":
    run(main)
