from functools import partial

import click

from conformance.report.tables import Table
from conformance.report.terminal import make_console, print_table
from tools.benchmark import (
    commands,
    large_model,
    large_traces,
    matching,
    passes,
    scaling,
    watch,
    witness,
)

_PARTS = {
    "suite": commands.measure_suite,
    "audit": commands.measure_audit,
    "witness": witness.measure,
    "rerun": commands.measure_rerun,
    "scaling": scaling.measure_transformer,
    "chain": scaling.measure_chain,
    "matching": matching.measure,
    "gpt2": large_model.measure,
    "first_audit": commands.measure_first_audit,
    "small_cases": commands.measure_small_cases,
    "refusal": commands.measure_refusal,
    "passes": passes.measure,
    "watch": watch.measure_time,
    "watch_memory": watch.measure_memory,
    "watch_scaling": watch.measure_scaling,
    "profile": large_traces.measure,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option("--pythons", nargs=2, help="For `witness`: a 3.11 and a later one, with one torch.")
def main(parts: tuple[str, ...], pythons: tuple[str, str] | None) -> None:
    """Measure the named parts, or all. Keep the machine otherwise idle."""
    measures = _PARTS | {"witness": partial(witness.measure, pythons)}
    for name in parts or measures:
        rows = [list(row) for row in measures[name]()]
        print_table(make_console(), Table(name, ["measure", "figure", "target"], rows))


main()
