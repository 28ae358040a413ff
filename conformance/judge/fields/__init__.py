"""One file for each field of `node.meta`, which assigns `FIELD`. docs/extending.md shows one."""

import importlib
import pkgutil
from functools import cache

from conformance.data.entry_points import extension_names, load_extension
from conformance.data.trace import Stage
from conformance.judge.field import Field, StageKind
from conformance.judge.rule import Rule

_ENTRY_POINTS = "conformance.rules"
OTHER_CHECKS = ("outputs", "gradients", "mutations", "capture", "expect", "census", "own_keys")


@cache
def all_fields() -> dict[str, Field]:
    """Import every file of this folder, and return the fields by name."""
    names = sorted(each.name for each in pkgutil.iter_modules(__path__))
    return {name: importlib.import_module(f"{__name__}.{name}").FIELD for name in names}


def requirement_of(name: str) -> str:
    """Return what a field's rule requires: the docstring of its file."""
    return " ".join((importlib.import_module(f"{__name__}.{name}").__doc__ or "").split())


@cache
def due_at(kind: StageKind) -> tuple[str, ...]:
    """Return the names of the fields that torch fills in at this kind of stage."""
    return tuple(name for name, field in all_fields().items() if kind in field.due)


def without(names: tuple[str, ...], absent: str) -> tuple[str, ...]:
    return tuple(each for each in names if each != absent)


@cache
def added_rules() -> dict[str, Rule]:
    """Load the rules of other packages."""
    names = extension_names(_ENTRY_POINTS)
    return {name: load_extension(_ENTRY_POINTS, name, Rule) for name in names}


def rules_at(stage: Stage) -> dict[str, Rule]:
    """Return the rules that apply to a stage, by name."""
    names = due_at(StageKind.SAVED_PROGRAM) if stage.is_truth else stage.supplies
    names = (*names, *due_at(StageKind.ANY))
    return {name: f.rule for name, f in all_fields().items() if name in names} | added_rules()


def check_names() -> list[str]:
    """List the checks whose findings a known defect can explain."""
    return [*all_fields(), *extension_names(_ENTRY_POINTS), *OTHER_CHECKS]
