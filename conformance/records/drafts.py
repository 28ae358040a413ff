"""Known-defect entries for findings that nothing explains, for a person to finish."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from packaging.version import Version

from conformance.checks.rule import check_names
from conformance.data.ops import short_name
from conformance.data.results import Cell, Environment, Finding

_HEADER = """\
# Drafts. Reproduce each without the harness, then name it, describe it, set its range of releases
# and move it to known_defects.toml. An entry does not load until it has a summary.
"""


def draft_defects(cells: Iterable[Cell], environment: Environment) -> str:
    """One entry for each cause, or nothing if no finding is one that a defect can explain."""
    causes: dict[object, list[tuple[Cell, Finding]]] = defaultdict(list)
    for cell in cells:
        for finding in cell.unexplained:
            if finding.check in check_names():
                place = _place(cell, finding)
                causes[finding.stage, finding.kind, *place.items()].append((cell, finding))
    entries = [_entry(n, each, environment) for n, each in enumerate(causes.values(), start=1)]
    return "\n".join([_HEADER, *entries]) if entries else ""


def _place(cell: Cell, finding: Finding) -> dict[str, str]:
    """The narrowest match that is likely to hold for the same defect in another model."""
    if finding.kind == "raised":
        start = re.match(r"[^\n\d]{0,60}", str(finding.actual))  # numbers vary from run to run
        return {"error": "^" + re.escape(start[0] if start else "").replace("\\ ", " ")}
    fields = {"op": finding.op, "inductor_pass": finding.inductor_pass, "pattern": finding.pattern}
    fields["culprit"] = finding.culprit.name if finding.culprit else None
    return {name: value for name, value in fields.items() if value} or {"case": cell.case}


def _entry(number: int, found: list[tuple[Cell, Finding]], environment: Environment) -> str:
    cell, finding = found[0]
    version = Version(environment.torch)
    words = f"{short_name(finding.op or finding.check)} {finding.kind} {number}".lower()
    entry = {
        "slug": "-".join(re.findall("[a-z0-9]+", words)),
        "summary": "",
        "torch": f"=={version.major}.{version.minor}.*",
        "devices": [environment.device],
        "case": cell.case,
        "pipeline": cell.pipeline,
    }
    match = {
        "check": sorted({each.field or each.check for _, each in found}),
        "stage": finding.stage,
        "kind": finding.kind,
        **_place(cell, finding),
        "traits": [t for t in finding.traits if all(t in each.traits for _, each in found)],
    }
    return f"[[defect]]\n{_table(entry)}[[defect.match]]\n{_table(match)}"


def _table(fields: Mapping[str, object]) -> str:
    given = {name: value for name, value in fields.items() if value not in (None, [])}
    return "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in given.items())
