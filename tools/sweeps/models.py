"""Audit the real architectures of tools/zoo through all six pipelines.

Fails on a cell that broke, on a finding that no known defect explains, and where too few nodes are
tied to eager. One model by hand: `conformance audit tools.zoo.text:llama`.
"""

import ast
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
import psutil

from conformance.commands import _shared as shared
from conformance.data.errors import InputError
from conformance.data.options import Limits
from conformance.data.results import Report
from conformance.report import file_kinds
from conformance.report.outputs import write_outputs
from conformance.report.summary import format_summary
from conformance.report.tables import count_nodes
from conformance.run.audit.auditor import audit_in_children
from conformance.run.audit.criteria import UNLISTED_KEY, Criteria
from conformance.run.audit.model import AuditedModel, chosen_pipelines
from conformance.run.devices import require_device
from conformance.run.loading import NamedFunction
from tools.project import run

LEAST_TIED = 0.97
_LIMITS = Limits(seconds=900)  # a cold Inductor builds dozens of C++ kernels for each model


def _find_builders() -> dict[str, NamedFunction]:
    """Find the zoo's public functions without parameters, by parsing: importing is slow."""
    return {
        node.name: NamedFunction(f"tools.zoo.{file.stem}:{node.name}")
        for file in sorted(Path(__file__).parent.with_name("zoo").glob("*.py"))
        for node in ast.parse(file.read_bytes()).body
        if isinstance(node, ast.FunctionDef) and not (node.name[0] == "_" or node.args.args)
    }


MODELS = _find_builders()
_DYNAMIC = " (dynamic)"
# These run once more with dynamic shapes, through Dynamo and Inductor's passes.
_DYNAMIC_SAMPLE = [name + _DYNAMIC for name in ("llama", "bert", "vit", "mobilenet_v3", "dlrm")]


def tied_share(report: Report) -> float:
    counts = count_nodes(report)
    return counts["tied"] / (counts.total() or 1)


def shortfalls(report: Report) -> list[str]:
    """List why one model's audit is not good enough. An exempt node does not count as tied."""
    found = [f"{cell.pipeline}: {cell.status}" for cell in report.cells if cell.status.is_bad]
    found += (note for note in report.notes if note.startswith(UNLISTED_KEY))
    if (tied := tied_share(report)) < LEAST_TIED:
        found.append(f"{tied:.1%} of call nodes tied, under {LEAST_TIED:.0%}")
    return found


def _describe_audit(name: str, pipelines: tuple[str, ...]) -> AuditedModel:
    if name in MODELS:
        return AuditedModel(name, MODELS[name], pipelines)
    options = {"dynamic": True, "stop_after": ["post_grad"]}
    return AuditedModel(name, MODELS[name.removesuffix(_DYNAMIC)], ["inductor"], options)


def _audit(
    pipelines: tuple[str, ...], device: str, reports: Path | None, name: str
) -> tuple[str, list[str]]:
    try:
        report = audit_in_children(_describe_audit(name, pipelines), device, _LIMITS, Criteria())
        write_outputs(report, {"json": reports and reports / f"{name}.json"})
    except InputError as error:
        return str(error), ["it could not be audited"]
    return format_summary(report), shortfalls(report)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*MODELS, *_DYNAMIC_SAMPLE]))
@shared.pipeline_option
@shared.device_option
@click.option("--reports", type=shared.FOLDER, help="Write each model's JSON report here.")
def main(
    names: tuple[str, ...], pipelines: tuple[str, ...], device: str, reports: Path | None
) -> None:
    require_device(device)
    chosen, failures = names or (*MODELS, *_DYNAMIC_SAMPLE), []
    for name in chosen if reports else ():
        shared.Output(file_kinds.JSON).convert(f"{reports}/{name}.json", None, None)
    with ProcessPoolExecutor(len(psutil.Process().cpu_affinity())) as pool:
        audit = partial(_audit, chosen_pipelines(pipelines, ()), device, reports)
        results = pool.map(audit, chosen)
        for name, (summary, short) in zip(chosen, results, strict=True):
            click.echo(f"== {name} ==\n{summary}\n")
            failures += [f"{name}: {problem}" for problem in short]
    if failures:
        raise click.ClickException("\n".join(failures))


if __name__ == "__main__":
    run(main)
