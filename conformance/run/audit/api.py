"""The function `audit` and its result, for scripts, notebooks and tests."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from conformance.data.case import Expectation, Factory, Flow, Mesh, Pass, Tolerance
from conformance.data.errors import InputError, unknown
from conformance.data.options import Limits
from conformance.data.pipelines import name_of
from conformance.data.results import Finding, Report, exit_status
from conformance.report.summary import format_summary
from conformance.run.audit.auditor import audit_in_children
from conformance.run.audit.criteria import Criteria
from conformance.run.audit.model import Exported, audited_model, is_program


@dataclass(frozen=True, repr=False)
class Audit:
    """What an audit found. It prints as its findings, grouped by cause."""

    report: Report  # all that `--json` writes

    @property
    def ok(self) -> bool:
        """Whether all was checked, no cell broke, and every finding is a known defect."""
        return exit_status(self.report) == 0

    @property
    def new(self) -> list[Finding]:
        """The findings that no known defect excuses."""
        return [finding for cell in self.report.cells for finding in cell.unexplained]

    @property
    def known(self) -> list[Finding]:
        """The findings that a known defect excuses."""
        return [finding for cell in self.report.cells for finding in cell.findings if finding.known]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return format_summary(self.report)


class AuditError(AssertionError):
    """An audit had a new finding, a cell of it broke, or it left something unchecked."""

    def __init__(self, result: Audit) -> None:
        super().__init__(result)
        self.result = result


def audit(
    model: Any,
    args: tuple[Any, ...] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    passes: Mapping[str, Sequence[Pass]] | None = None,
    pipelines: Sequence[str] = (),
    backends: Sequence[str | Callable[..., Any]] = (),
    flows: Sequence[Flow] = (),
    device: str = "cpu",
    timeout: float = Limits().seconds,
    check: bool = True,
    strict: bool = False,
    only: Sequence[str] = (),
    boundary: Sequence[str] = (),
    known: str | Path | None = None,
    accept: bool = False,
    progress: bool = False,
    inference: bool = False,
    context: Callable[[], AbstractContextManager[object]] | None = None,
    config: Mapping[str, object] | None = None,
    dynamic: bool = False,
    dynamic_shapes: Any = None,
    tolerance: Tolerance | None = None,
    more_inputs: Sequence[Factory | tuple[Any, ...]] = (),
    export_options: Mapping[str, object] | None = None,
    stages: Sequence[str] = (),
    stop_after: Sequence[str] = (),
    joint_from: Literal["dynamo", "module"] = "dynamo",
    mesh: Mesh | None = None,
    expect: Sequence[Expectation] = (),
) -> Audit:
    """Run a model through the pipelines, and judge every node against the eager run.

    `model` is a module or a function, to be called with `args` and `kwargs`. Without those it is a
    function that returns `(model, args)` or `(model, args, kwargs)`. An `ExportedProgram`, or the
    path of a `.pt2` file, can stand for the model.

    `passes`, `flows` and the arguments from `inference` on are the fields of `Case`. `progress`
    names each pipeline and stage on standard error. The others are command-line options too.

    The model runs in other processes. torch's config and default dtype carry over to them, but
    `no_grad`, `inference_mode` and `autocast` around this call do not: use `inference` or
    `context`. The model's tensors and attributes are restored before each execution, but its class
    attributes and globals are not.

    On Linux those processes are forks, unless this one sees a GPU or has a busy thread. Otherwise
    they are fresh interpreters, which get the model through cloudpickle and do not see what you
    patched in other modules. If the model cannot be sent, pass a function that builds it, from a
    module that can be imported.

    Raises AuditError unless the result is `ok` or `check` is false, and InputError for bad input.
    """
    __tracebackhide__ = True  # pytest shows the findings, and not this function
    if isinstance(pipelines, str) or isinstance(backends, str):
        raise InputError("`pipelines` and `backends` take a list of names, not one name")
    if callable(flows) or callable(backends):
        raise InputError("`flows` and `backends` take a list of functions, not one function")
    if not isinstance(more_inputs, list | tuple) or not all(
        callable(inputs) or isinstance(inputs, tuple) for inputs in more_inputs
    ):
        raise InputError("`more_inputs` must be a list of tuples like `args`, or their factories")
    if not (isinstance(timeout, int | float) and timeout > 0):
        raise InputError(f"`timeout` must be a number of seconds above 0, not {timeout!r}")
    if device not in ("cpu", "cuda"):
        raise unknown("device", device, ["cpu", "cuda"])
    criteria = Criteria(strict, only, None if known is None else Path(known), accept, boundary)
    options = {
        "passes": passes or {},
        "flows": flows,
        "inference": inference,
        "context": context,
        "config": config or {},
        "dynamic": dynamic,
        "dynamic_shapes": dynamic_shapes,
        "tolerance": tolerance,
        "more_inputs": more_inputs,
        "export_options": export_options or {},
        "stages": stages,
        "stop_after": stop_after,
        "joint_from": joint_from,
        "mesh": mesh,
        "expect": expect,
    }
    name = str(model) if isinstance(model, str | Path) else name_of(model)
    audited = audited_model(name, _as_builder(model, args, kwargs), pipelines, backends, options)
    result = Audit(audit_in_children(audited, device, Limits(timeout), criteria, progress=progress))
    if check and not result.ok:
        raise AuditError(result)
    return result


def _as_builder(model: Factory, args: Any, kwargs: Any) -> Factory:
    """Turn any form of `audit`'s first arguments into a function that builds the model."""
    if is_program(model):
        return Exported(model, args, kwargs)
    if args is not None or kwargs is not None:
        return partial(_return_given, model, () if args is None else args, kwargs or {})
    if hasattr(model, "named_modules"):
        raise InputError("a module needs its arguments, as in `audit(model, (x,))`")
    return model


def _return_given(model: Any, args: Any, kwargs: Any, *_mesh: object) -> object:
    return model, args, kwargs
