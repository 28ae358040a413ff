from functools import partial

import click

from conformance.report.tables import Table
from conformance.report.terminal import make_console, print_table
from tools.benchmark import (
    audit,
    chain,
    large_model,
    matching,
    rerun,
    scaling,
    suite,
    waiting,
    watch,
    witness,
)

_PARTS = {
    "suite": suite.measure,
    "audit": audit.measure,
    "witness": witness.measure,
    "rerun": rerun.measure,
    "scaling": scaling.measure,
    "chain": chain.measure,
    "matching": matching.measure,
    "gpt2": large_model.measure,
    "first_audit": waiting.measure_first_audit,
    "small_cases": waiting.measure_small_cases,
    "refusal": waiting.measure_refusal,
    "watch": watch.measure_time,
    "watch_memory": watch.measure_memory,
    "watch_scaling": watch.measure_scaling,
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
