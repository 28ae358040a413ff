"""Audit real architectures from transformers, small and random, in training mode.

Fails on a cell that broke, on a finding that no known defect explains, and where the rules judged
too few nodes. One model by hand: `conformance audit tools.models:llama`.
"""

import importlib
from pathlib import Path
from typing import Any

import click

from conformance.auditing.auditor import audit_in_children, chosen_pipelines
from conformance.auditing.subject import Subject
from conformance.auditing.summary import summary_text
from conformance.basics.errors import InputError
from conformance.commands import _shared as shared
from conformance.data.results import Report
from conformance.report import kinds
from conformance.report.outputs import write_outputs
from conformance.report.tables import node_counts
from conformance.spec.limits import Limits

LEAST_JUDGED = 0.98
_VOCABULARY = 64
_LIMITS = Limits(seconds=900)  # a cold Inductor builds dozens of C++ kernels for each model

Example = tuple[Any, tuple[Any, ...], dict[str, Any]]


def _model(name: str, **settings: object) -> Any:
    kind = getattr(importlib.import_module("transformers"), name)
    return kind(kind.config_class(**settings)).train()


def _language_model(name: str, **settings: object) -> Example:
    import torch

    # Export cannot return a cache object, and training has no use for one.
    model = _model(name, vocab_size=_VOCABULARY, use_cache=False, **settings)
    tokens, labels = torch.randint(_VOCABULARY, (2, 2, 8)).unbind()
    return model, (), {"input_ids": tokens.clone(), "labels": labels.clone()}


def gpt2() -> Example:
    model, args, kwargs = _language_model(
        "GPT2LMHeadModel",
        n_embd=32,
        n_head=2,
        n_layer=2,
        n_positions=16,
        bos_token_id=0,
        eos_token_id=0,
    )
    model.loss_type = "ForCausalLM"  # or it logs a warning, which a full-graph capture refuses
    return model, args, kwargs


def llama() -> Example:
    return _language_model(
        "LlamaForCausalLM",
        hidden_size=32,
        intermediate_size=48,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_hidden_layers=2,
    )


def bert() -> Example:
    return _language_model(
        "BertForMaskedLM",
        hidden_size=32,
        intermediate_size=48,
        num_attention_heads=2,
        num_hidden_layers=2,
        max_position_embeddings=16,
    )


def resnet() -> Example:
    import torch

    model = _model(
        "ResNetForImageClassification",
        embedding_size=8,
        hidden_sizes=[8, 16],
        depths=[1, 1],
        layer_type="basic",
        num_labels=5,
    )
    return model, (torch.randn(2, 3, 32, 32),), {"labels": torch.randint(5, (2,))}


MODELS = {make.__name__: make for make in (gpt2, llama, bert, resnet)}


def shortfalls(report: Report) -> list[str]:
    """Why one model's audit is not good enough. An exempt node does not count as judged."""
    found = [f"{cell.pipeline}: {cell.status}" for cell in report.cells if cell.status.is_bad]
    counts = node_counts(report)
    judged = (counts["tied"] + counts["by_line"]) / (counts.total() or 1)
    if judged < LEAST_JUDGED:
        found.append(f"{judged:.1%} of call nodes judged, under {LEAST_JUDGED:.0%}")
    return found


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MODELS)))
@shared.pipeline_option
@click.option("--reports", type=shared.FOLDER, help="Write each model's JSON report here.")
def main(names: tuple[str, ...], pipelines: tuple[str, ...], reports: Path | None) -> None:
    failures = []
    for name in (names or MODELS) if reports else ():
        shared.Output(kinds.JSON).convert(f"{reports}/{name}.json", None, None)
    for name in names or MODELS:
        try:
            subject = Subject(name, MODELS[name], chosen_pipelines(pipelines, ()))
            report = audit_in_children(subject, "cpu", _LIMITS)
            write_outputs(report, {"json": reports and reports / f"{name}.json"})
        except InputError as error:
            raise click.UsageError(str(error)) from None
        click.echo(f"== {name} ==\n{summary_text(report)}\n")
        failures += [f"{name}: {each}" for each in shortfalls(report)]
    if failures:
        raise click.ClickException("\n".join(failures))


if __name__ == "__main__":
    main()
