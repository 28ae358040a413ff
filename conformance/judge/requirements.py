"""What each check requires, and on whose word."""

import sys
from dataclasses import dataclass

from conformance.judge.fields import added_rules, all_fields, requirement_of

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
