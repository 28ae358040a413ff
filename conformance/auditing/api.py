"""`audit`, for scripts, notebooks and tests."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from conformance.auditing.auditor import audit_in_children, audit_with, chosen_pipelines
from conformance.auditing.subject import Subject
from conformance.auditing.summary import summary_text
from conformance.basics.errors import InputError, unknown
from conformance.data.results import Finding, Report
from conformance.execution.caller import can_fork, restoring_state
from conformance.execution.devices import require_device
from conformance.execution.isolation import run_isolated
from conformance.spec.case import Pass
from conformance.spec.limits import Limits


@dataclass(frozen=True, repr=False)
class Audit:
    """What an audit found. It prints as its findings, grouped by cause."""

    report: Report

    @property
    def ok(self) -> bool:
        """No cell broke, and every finding is a known torch defect."""
        return not any(cell.status.is_bad for cell in self.report.cells)

    @property
    def new(self) -> list[Finding]:
        return [finding for cell in self.report.cells for finding in cell.unexplained]

    @property
    def known(self) -> list[Finding]:
        return [each for cell in self.report.cells for each in cell.findings if each.known]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return summary_text(self.report)


class AuditError(AssertionError):
    """An audit had a new finding, or a cell of it broke."""

    def __init__(self, result: Audit) -> None:
        super().__init__(result)
        self.result = result


def audit(
    model: Callable[..., Any],
    args: tuple[Any, ...] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    passes: Mapping[str, Sequence[Pass]] | None = None,
    pipelines: Sequence[str] = (),
    backends: Sequence[str] = (),
    device: str = "cpu",
    timeout: float = Limits().seconds,
    check: bool = True,
) -> Audit:
    """Run a model through the pipelines, and judge every node against the eager run.

    `model` is a module or a function, to be called with `args` and `kwargs`. Without those it is
    a function that returns `(model, args)` or `(model, args, kwargs)`.

    Raises AuditError unless the result is `ok` or `check` is false, and InputError for bad input.
    """
    __tracebackhide__ = True  # pytest shows the findings, and not this function
    if isinstance(pipelines, str) or isinstance(backends, str):
        raise InputError("`pipelines` and `backends` take a list of names, not one name")
    if device not in ("cpu", "cuda"):
        raise unknown("device", device, ["cpu", "cuda"])
    require_device(device)
    name = getattr(model, "__name__", type(model).__name__)
    chosen = chosen_pipelines(pipelines, backends)
    subject = Subject(name, _factory(model, args, kwargs), chosen, passes or {})
    result = Audit(_run_forked(subject, timeout) if can_fork() else _run_here(subject, device))
    if check and not result.ok:
        raise AuditError(result)
    return result


def _factory(model: Any, args: Any, kwargs: Any) -> Callable[[], object]:
    if args is not None or kwargs is not None:
        return partial(_copied, model, () if args is None else args, kwargs or {})
    if hasattr(model, "named_modules"):
        raise InputError("a module needs its arguments, as in `audit(model, (x,))`")
    factory: Callable[[], object] = model
    return factory


def _copied(*parts: Any) -> object:
    try:
        return copy.deepcopy(parts)
    except Exception as error:
        raise InputError(
            f"cannot copy the model and its arguments ({error}); "
            "pass a function that builds them and returns (model, args)"
        ) from None


def _run_forked(subject: Subject, timeout: float) -> Report:
    """A fork has the caller's closures, and keeps our threads, seeds and settings from it."""

    def work() -> Report | InputError:
        try:
            return audit_in_children(subject, "cpu", Limits(timeout))
        except InputError as error:
            return error

    result = run_isolated(work, Limits(math.inf))
    if result.value is None:
        raise InputError(f"preparing {subject.name} {result.failure}\n{result.output}".strip())
    if isinstance(result.value, InputError):
        raise result.value
    return result.value


def _run_here(subject: Subject, device: str) -> Report:
    with restoring_state():
        return audit_with(lambda work, _request: work(), subject, device)
