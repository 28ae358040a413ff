"""Generate the tables of rules, stages and leniencies in docs/reference/fields.md."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from conformance.judge.census import KEYS_BY_REASON
from conformance.judge.field import StageKind
from conformance.judge.fields import built_in_fields, requirement
from conformance.judge.leniencies import Leniency
from tools.project import regenerate, run

PAGE = Path("docs/reference/fields.md")


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
    return f"## {title}\n\n{''.join(lines)}"


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _describe_use(leniency: Leniency) -> str:
    """Say which outcomes of which rules the leniency replaces, if it is an exemption."""
    rules_by_kinds = defaultdict(list)
    for name, field in built_in_fields().items():
        for exemption in field.exemptions:
            if exemption.leniency is leniency:
                rules_by_kinds[exemption.kinds].append(name)
    uses = (f"{', '.join(kinds)} in {_names(rules)}" for kinds, rules in rules_by_kinds.items())
    return "; ".join(uses)


def tables() -> str:
    rules = (
        [f"`{name}`", _names(field.keys), required.text, f"{required.authority}."]
        for name, field in built_in_fields().items()
        if (required := requirement(name))
    )
    stages = (
        [kind.value, _names(name for name, field in built_in_fields().items() if kind in field.due)]
        for kind in StageKind
    )
    leniencies = ([leniency, _describe_use(leniency), leniency.reason] for leniency in Leniency)
    unjudged = ([_names(keys), reason] for reason, keys in KEYS_BY_REASON.items())
    return "\n".join(
        [
            _table("What each rule requires", ["rule", "keys", "requires", "whose word"], rules),
            _table("Where each is due", ["stage", "rules"], stages),
            _table("Leniencies", ["leniency", "as an exemption", "reason"], leniencies),
            _table("Keys that no rule judges", ["keys", "why not"], unjudged),
        ]
    )


@click.command()
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if the tables are out of date.")
def main(check: bool) -> None:
    regenerate(PAGE, "tools.docs.reference", tables(), check=check)


if __name__ == "__main__":
    run(main)
