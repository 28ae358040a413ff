"""What the names of `--only` select: a rule, a key of `node.meta`, or a key of an annotation."""

from collections.abc import Collection, Iterable, Iterator

from conformance.data.annotations import users_faulty_keys
from conformance.data.errors import InputError, unknown
from conformance.data.results import AccountItem, Cell, Finding
from conformance.judge.census import OWN_KEYS, UNJUDGED_KEYS
from conformance.judge.field import StageKind
from conformance.judge.fields import OTHER_CHECKS, all_fields, check_names


def is_about_a_field(finding: Finding) -> bool:
    """Whether it is about metadata, and not about results, an error or what was left unchecked."""
    return (finding.field or finding.check) not in OTHER_CHECKS


def is_named(finding: Finding, names: Collection[str]) -> bool:
    """Whether the finding is in one of the named fields."""
    if finding.check == OWN_KEYS:
        return finding.message in names
    keys = users_faulty_keys(finding.expected, finding.actual)
    rule = finding.field or finding.check
    return any(name in keys or rule in _rules_of(name) for name in names)


def _rules_of(name: str) -> list[str]:
    """Return the rule of this name, or else the rules that judge this key of `meta`."""
    if name in check_names():
        return [name]
    return [rule for rule, field in all_fields().items() if name in field.keys]


def account_for_fields(cell: Cell, names: Iterable[str]) -> Iterator[AccountItem]:
    """Yield for each named field whether the cell has checked it."""
    for name in names:
        rules = _rules_of(name)
        if any(_has_judged(cell, rule) for rule in rules) if rules else name in _users_keys(cell):
            yield AccountItem("field", name, "checked")
        else:
            yield AccountItem("field", name, "open", "none of the checked nodes has it")


def _has_judged(cell: Cell, rule: str) -> bool:
    """Whether the rule found a fault, or found right what a node or a kernel has of its field."""
    if any(finding.check == rule for finding in (*cell.findings, *cell.ignored)):
        return True
    field = all_fields().get(rule)
    tallies = {coverage.stage: coverage.fields.get(rule) for coverage in cell.coverage}
    for stage in cell.stages:
        is_mapped = any(kernels.kernel_to_post for kernels in stage.kernels)
        if is_mapped and field is not None and StageKind.KERNELS in field.due:
            return True
        # With no annotation anywhere, each node is right to have none, and that shows nothing.
        is_there = (
            field is None
            or StageKind.ANY in field.due
            or any(field.show(node) for _, node in stage.nodes())
        )
        if is_there and (tally := tallies.get(stage.name)) and tally.correct:
            return True
    return False


def _users_keys(cell: Cell) -> set[str]:
    """Return the keys of `meta` that have no rule, and those of the annotations."""
    nodes = [node for stage in cell.stages for _, node in stage.nodes()]
    held = {key for node in nodes for key in (*node.unlisted_keys, *node.annotation)}
    findings = (*cell.findings, *cell.ignored)
    return held.union(*(users_faulty_keys(f.expected, f.actual) for f in findings))


def require_judgeable(names: Iterable[str]) -> None:
    """Raise an InputError for a key of torch's that no rule judges."""
    for name in names:
        if name in UNJUDGED_KEYS:
            raise InputError(f"no rule checks the key {name!r}. {UNJUDGED_KEYS[name]}")


def require_present(names: Iterable[str], cells: Collection[Cell]) -> None:
    """Raise an InputError for a name that is no rule's, and is on no node of these cells."""
    unruled = [name for name in names if not _rules_of(name)]
    present = set().union(*map(_users_keys, cells)) if unruled else set()
    for name in unruled:
        if name not in present:
            keys = (key for field in all_fields().values() for key in field.keys)
            error = unknown("field", name, [*all_fields(), *keys, *present])
            raise InputError(
                f"--only takes the name of a rule, or a key that some node has: {error}"
            )


def require_annotated(keys: Iterable[str], cells: Collection[Cell]) -> None:
    """Raise an InputError for a key of `--boundary` with which no node is annotated."""
    nodes = (node for cell in cells for stage in cell.stages for _, node in stage.nodes())
    present = {key for node in nodes for key in node.annotation} if keys and cells else set(keys)
    for key in keys:
        if key not in present:
            raise InputError(
                "--boundary takes an annotation that some node has: "
                f"{unknown('annotation', key, present)}"
            )
