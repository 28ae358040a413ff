"""Measure what `conformance watch` costs a program, and how much of an audit's findings it sees."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, cast

from conformance import audit, watch
from conformance.data.results import Finding, Report
from conformance.execution.warm import import_torch
from tools.benchmark.processes import Row, Usage, fastest_in_turns, in_a_fork, run_python

_PROGRAM = ("-m", "tools.benchmark.watched_programs")
_WATCHED = ("-m", "conformance", "watch", *_PROGRAM)


def _result(usage: Usage) -> float:
    return float(re.findall(r"^result (.*)$", usage.output, re.MULTILINE)[-1])


def measure_time() -> Iterator[Row]:
    watched, plain = fastest_in_turns([(*_WATCHED, "training"), (*_PROGRAM, "training")], 3)
    yield "a training script, watched and not", f"{watched}, {plain}", ""
    yield "watched / not", f"{watched.seconds / plain.seconds:.2f}", "at most 1.15"
    steps = (f"{_result(each) * 1000:.2f} ms" for each in (watched, plain))
    yield "its median step, watched and not", ", ".join(steps), "the same"


def measure_memory() -> Iterator[Row]:
    plain, watched = (run_python(*each, "gpt2") for each in (_PROGRAM, _WATCHED))
    yield "GPT-2's peak, watched and not", f"{watched.peak_mb:.0f} MB, {plain.peak_mb:.0f} MB", ""
    yield "watched / not", f"{watched.peak_mb / plain.peak_mb:.2f}", "at most 1.1"


def measure_scaling() -> Iterator[Row]:
    few, many = (run_python(*_WATCHED, "compilations", count) for count in ("50", "500"))
    yield "500 compilations / 50, in time", f"{many.seconds / few.seconds:.1f}", "at most 11"
    plain = [_result(run_python(*_PROGRAM, "compilations", count)) for count in ("50", "500")]
    growth = f"{_result(many) - _result(few):.0f} MB, {plain[1] - plain[0]:.0f} MB"
    yield "memory of 450 more, watched and not", growth, "about the same"


def _cause(finding: Finding) -> str:
    return finding.known or f"{finding.check} by {finding.culprit and finding.culprit.name}"


def _causes(report: Report) -> set[str]:
    findings = (each for cell in report.cells for each in cell.findings)
    return {_cause(each) for each in findings if each.stage not in ("captured", "pre_grad")}


def _watched_causes(name: str, _size: int) -> set[str]:
    import torch

    from conformance.eager.instance import numbered_tensors
    from conformance.torch_internals.settings import HARNESS_CONFIG, configured
    from tools.sweeps.models import MODELS

    model, args, kwargs = cast(Any, MODELS[name]())
    with configured(HARNESS_CONFIG), watch(check=False) as watched:
        outputs = torch.compile(model, dynamic=False)(*args, **kwargs)
        if roots := [e for e in numbered_tensors("", outputs).values() if e.requires_grad]:
            torch.autograd.backward([each.sum() for each in roots])
    return _causes(watched.report)


def measure_agreement(names: tuple[str, ...] = ()) -> Iterator[Row]:
    """Compare with the `inductor` cell of each model's audit. It needs the zoo's packages."""
    from tools.sweeps.models import MODELS

    import_torch("cpu")
    total = found = denied = 0
    for name in names or MODELS:
        audited = _causes(
            audit(MODELS[name], pipelines=["inductor"], check=False, timeout=900).report
        )
        watched = in_a_fork(partial(_watched_causes, name), 0)
        total, found = total + len(audited), found + len(audited & watched)
        denied += len(watched - audited)
        for what, causes in (("missed", audited - watched), ("denied", watched - audited)):
            yield from ((f"{what} in {name}", each, "") for each in sorted(causes))
    yield "the audit's causes that are found", f"{found} of {total}", "at least 95%"
    yield "causes that the audit denies", str(denied), "0"
