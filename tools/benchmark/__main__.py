import click

from conformance.report.tables import Table
from conformance.report.terminal import make_console, print_table
from tools.benchmark import chain, commands, large_traces, passes, watch

_PARTS = {
    "first_audit": commands.measure_first_audit,
    "audit": commands.measure_audit,
    "small_cases": commands.measure_small_cases,
    "suite": commands.measure_suite,
    "chain": chain.measure,
    "passes": passes.measure,
    "watch": watch.measure_time,
    "watch_memory": watch.measure_memory,
    "profile": large_traces.measure,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
def main(parts: tuple[str, ...]) -> None:
    """Measure the named parts, or all. Keep the machine otherwise idle."""
    for name in parts or _PARTS:
        rows = [list(row) for row in _PARTS[name]()]
        print_table(make_console(), Table(name, ["measure", "figure", "target"], rows))


main()
