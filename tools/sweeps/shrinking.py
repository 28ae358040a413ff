"""Measure how many of twenty findings of the zoo `conformance reproduce` shrinks, and how fast.

A finding counts if the command exits with 0 in time: its script has at most 80 lines, needs only
torch, and was seen to fail. Each model is audited first, as a user's has been, so the C++ that
Inductor builds for the whole model is in its cache. Fails if too few count.
"""

import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import click

from conformance.commands import _shared as shared
from conformance.data.files import write_atomically
from conformance.data.options import Limits
from conformance.report.causes import Cause, find_causes
from conformance.run.audit.auditor import audit_in_children
from conformance.run.audit.criteria import Criteria
from conformance.run.audit.model import AuditedModel
from conformance.run.warm import import_torch
from tools.sweeps.models import MODELS

LEAST_SHRUNK = 16
MOST_SECONDS = 120
_LIMITS = Limits(seconds=900)


@dataclass(frozen=True)
class Wanted:
    model: str
    pipeline: str
    blamed: str | None  # Inductor's pattern, or else the culprit's function


# Each culprit and pattern of the zoo, in the first model by name that has it.
_DISTINCT = (
    Wanted("adamw_step", "aot_joint", "apply_in_graph_mutations"),
    Wanted("albert", "export_nonstrict", "create_node"),
    Wanted("albert", "inductor", "scatter_upon_const_tensor"),
    Wanted("albert", "inductor", "addmm"),
    Wanted("audio_spectrogram", "export_strict", "deserialize_node"),
    Wanted("audio_spectrogram", "inductor", "graph_call_function"),
    Wanted("autoencoder", "inductor", "constant_fold_uniform_value"),
    Wanted("bart", "export_nonstrict", "_insert_aten_to_metadata_assert_pass"),
    Wanted("bloom", "export_strict", "_replace_with_hop_helper"),
    Wanted("bloom", "export_strict", "generate_getitem"),
    Wanted("clip", "inductor", "mul_softmax_pattern"),
    Wanted("distilgpt2_pretrained", "export_strict", "functional_call"),
    Wanted("efficientnet", "aot_joint", "_engine_run_backward"),
    Wanted("efficientnet", "aot_joint", "_functionalize_sync"),
    Wanted("int8_weights", "export_strict", "custom_getattribute"),
    Wanted("opt", "inductor", "pointless_cumsum_replacement"),
    Wanted("unet", "dynamo", "create_node"),
)
# The zoo has no more culprits. These are the first of its other defects, in the same order.
_OTHERS = (
    Wanted("albert", "inductor", None),
    Wanted("autoencoder", "export_strict", "create_node"),
    Wanted("bart", "export_strict", "create_node"),
)


@cache
def _causes(model: str, pipeline: str) -> list[Cause]:
    import_torch("cpu")  # once for all audits
    audited = AuditedModel(model, MODELS[model], (pipeline,))
    return find_causes(audit_in_children(audited, "cpu", _LIMITS, Criteria(strict=True)))


def _cause_number(wanted: Wanted) -> int:
    for number, cause in enumerate(_causes(wanted.model, wanted.pipeline), 1):
        first = cause.findings[0]
        if (first.pattern or (first.culprit and first.culprit.function)) == wanted.blamed:
            return number
    raise click.ClickException(f"the zoo no longer has {wanted}")


def _cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def _measure(wanted: Wanted, script: Path) -> bool:
    command = [sys.executable, "-m", "conformance", "reproduce", MODELS[wanted.model].text]
    command += ["--strict", f"--pipeline={wanted.pipeline}", f"--finding={_cause_number(wanted)}"]
    start, cpu = time.monotonic(), _cpu_seconds()
    ran = subprocess.run([*command, "-o", script], capture_output=True, text=True, check=False)
    seconds, cpu = time.monotonic() - start, _cpu_seconds() - cpu
    write_atomically(script.with_suffix(".log"), ran.stderr)
    last_words = ran.stderr.strip().rpartition("\n")[2]
    click.echo(
        f"| {wanted.model} | {wanted.pipeline} | {wanted.blamed or 'none'} "
        f"| {seconds:.0f} | {cpu:.0f} | {last_words} |"
    )
    return ran.returncode == 0 and seconds <= MOST_SECONDS


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MODELS)))
@click.option("--scripts", type=shared.FOLDER, help="Keep the scripts and logs here.")
def main(names: tuple[str, ...], scripts: Path | None) -> None:
    chosen = [wanted for wanted in (*_DISTINCT, *_OTHERS) if not names or wanted.model in names]
    click.echo("| model | pipeline | culprit or pattern | seconds | CPU seconds | result |")
    click.echo("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = scripts or Path(scratch)
        shrunk = sum(_measure(w, folder / f"{w.model}-{w.blamed}.py") for w in chosen)
    click.echo(f"\n{shrunk} of {len(chosen)} shrank within {MOST_SECONDS} s each")
    raise SystemExit(not names and shrunk < LEAST_SHRUNK)


if __name__ == "__main__":
    main()
