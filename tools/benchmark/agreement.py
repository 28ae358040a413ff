"""Compare what a watch finds in each model of the zoo with the `inductor` cell of its audit."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import click

from conformance import audit, watch
from conformance.data.results import Finding, Report
from conformance.report.tables import Table
from conformance.report.terminal import make_console, print_table
from conformance.run.warm import import_torch
from tools.benchmark.processes import Row, call_in_fork
from tools.sweeps.models import MODELS


def _cause(finding: Finding) -> str:
    return finding.known or f"{finding.check} by {finding.culprit and finding.culprit.name}"


def _find_causes(report: Report) -> set[str]:
    """Return the causes of the findings after the first graph."""
    findings = (finding for cell in report.cells for finding in cell.findings)
    return {
        _cause(finding) for finding in findings if finding.stage not in ("captured", "pre_grad")
    }


def _audit_model(name: str) -> set[str]:
    return _find_causes(
        audit(MODELS[name], pipelines=["inductor"], check=False, timeout=900).report
    )


def _watch_model(name: str, _size: int) -> set[str]:
    import torch

    from conformance.eager.instance import numbered_tensors
    from conformance.torch_internals.settings import HARNESS_CONFIG, configured

    model, args, kwargs = cast(Any, MODELS[name]())
    with configured(HARNESS_CONFIG), watch(check=False) as watched:
        outputs = torch.compile(model, dynamic=False)(*args, **kwargs)
        if roots := [e for e in numbered_tensors("", outputs).values() if e.requires_grad]:
            torch.autograd.backward([root.sum() for root in roots])
    return _find_causes(watched.report)


def measure(names: Sequence[str]) -> Iterator[Row]:
    import_torch("cpu")
    total = found = denied = 0
    for name in names:
        audited, watched = _audit_model(name), call_in_fork(partial(_watch_model, name), 0)
        total, found = total + len(audited), found + len(audited & watched)
        denied += len(watched - audited)
        for what, causes in (("missed", audited - watched), ("denied", watched - audited)):
            yield from ((f"{what} in {name}", cause, "") for cause in sorted(causes))
    yield "the audit's causes that are found", f"{found} of {total}", "at least 95%"
    yield "causes that the audit denies", str(denied), "0"


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MODELS)))
def main(names: tuple[str, ...]) -> None:
    rows = [list(row) for row in measure(names or list(MODELS))]
    print_table(make_console(), Table("agreement", ["measure", "figure", "target"], rows))


if __name__ == "__main__":
    main()
