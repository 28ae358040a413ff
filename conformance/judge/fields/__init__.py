"""Finding the fields and rules, and saying what each requires.

Each other file of this folder is one field of `node.meta`, and assigns `FIELD`. Other packages add
fields and rules through entry points. docs/extending.md shows how.
"""

import importlib
import pkgutil
import sys
from dataclasses import dataclass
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


_AS_EAGER = "eager's: a compiler has to compute what the model computes"


@dataclass(frozen=True)
class Requirement:
    """What a check requires, and on whose word."""

    text: str
    authority: str


_OTHERS = {
    "outputs": Requirement("The results have eager's types, shapes and values.", _AS_EAGER),
    "gradients": Requirement("The gradients are eager's, for the same tangents.", _AS_EAGER),
    "mutations": Requirement("Arguments and state end up as they do in eager.", _AS_EAGER),
    "capture": Requirement(
        "No stage raises or comes out empty.",
        "torch's: this is none of the errors by which it declines a model",
    ),
    "expect": Requirement("The expectation holds.", "that of whoever wrote it"),
}


def requirement(check: str) -> Requirement | None:
    """Return what a check requires. A rule says that in the docstring of its file."""
    if field := all_fields().get(check):
        return Requirement(requirement_of(check), field.authority)
    if rule := added_rules().get(check):
        module = getattr(rule.judge, "__module__", "")
        said = " ".join((sys.modules[module].__doc__ or "").partition("\n\n")[0].split())
        return Requirement(said or f"The rule {check} holds.", f"that of {module}")
    return _OTHERS.get(check)
