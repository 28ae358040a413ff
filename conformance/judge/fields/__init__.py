"""Finding the fields and rules, and saying what each requires.

Each other file of this folder is one field of `node.meta`, and assigns `FIELD`. Other packages add
fields and rules through entry points. docs/extending.md shows how.
"""

import importlib
import pkgutil
import sys
from dataclasses import dataclass
from functools import cache

from conformance.data.entry_points import extension_module, extension_names, load_extension
from conformance.data.errors import InputError
from conformance.data.trace import Stage
from conformance.judge.field import Field, StageKind
from conformance.judge.rule import Rule

_FIELDS, _RULES = "conformance.fields", "conformance.rules"  # the groups of entry points
OTHER_CHECKS = (
    *("outputs", "gradients", "mutations", "capture", "expect"),
    *("census", "own_keys", "boundary"),
)


@dataclass(frozen=True)
class Requirement:
    """What a check requires, and on whose word."""

    text: str
    authority: str


_AS_EAGER = "a compiler must compute what the model computes in eager"
_OTHER_REQUIREMENTS = {
    "outputs": Requirement(
        "The results have the same types, shapes and values as in eager.", _AS_EAGER
    ),
    "gradients": Requirement(
        "Given the same tangents, the gradients are the same as in eager.", _AS_EAGER
    ),
    "mutations": Requirement("Arguments and state end up as they do in eager.", _AS_EAGER),
    "capture": Requirement(
        "No stage raises or comes out empty.",
        "this is not one of the errors that torch raises on purpose for an unsupported model",
    ),
    "expect": Requirement("The expectation holds.", "the case's author expects it"),
}


@cache
def built_in_fields() -> dict[str, Field]:
    """Import every file of this folder, and return the fields by name."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return {name: importlib.import_module(f"{__name__}.{name}").FIELD for name in names}


@cache
def added_fields() -> dict[str, Field]:
    """Load the fields of other packages."""
    names = extension_names(_FIELDS)
    taken = {*built_in_fields(), *extension_names(_RULES), *OTHER_CHECKS}
    if clashes := taken.intersection(names):
        raise InputError(f"entry point {min(clashes)!r} in {_FIELDS}: another check has this name")
    return {name: load_extension(_FIELDS, name, Field) for name in names}


@cache
def added_rules() -> dict[str, Rule]:
    """Load the rules of other packages."""
    return {name: load_extension(_RULES, name, Rule) for name in extension_names(_RULES)}


@cache
def all_fields() -> dict[str, Field]:
    """Return every field by name. Never call it at import: a plugin may import the caller."""
    return built_in_fields() | added_fields()


@cache
def required_at(kind: StageKind) -> tuple[str, ...]:
    """Return the names of the fields that must be right at this kind of stage."""
    return tuple(name for name, field in all_fields().items() if kind in field.due)


def without(names: tuple[str, ...], absent: str) -> tuple[str, ...]:
    return tuple(name for name in names if name != absent)


def rules_at(stage: Stage) -> dict[str, Rule]:
    """Return the rules that apply to a stage, by name."""
    required = required_at(StageKind.SAVED_PROGRAM) if stage.is_truth else stage.supplies
    required = (*required, *required_at(StageKind.ANY))
    rules = {name: field.rule for name, field in all_fields().items() if name in required}
    return rules | added_rules()


def check_names() -> list[str]:
    """List the checks whose findings a known defect can explain."""
    return [*all_fields(), *extension_names(_RULES), *OTHER_CHECKS]


def requirement(check: str) -> Requirement | None:
    """Return what a check requires. A field or a rule says that in the docstring of its file."""
    if field := built_in_fields().get(check):
        module, authority = f"{__name__}.{check}", field.authority
    elif field := added_fields().get(check):
        module, authority = extension_module(_FIELDS, check), field.authority
    elif check in added_rules():
        module = extension_module(_RULES, check)
        authority = f"{module} defines this rule"
    else:
        return _OTHER_REQUIREMENTS.get(check)
    text = " ".join((sys.modules[module].__doc__ or "").partition("\n\n")[0].split())
    return Requirement(text or f"The rule {check} holds.", authority)
