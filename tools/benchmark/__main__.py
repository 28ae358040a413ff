import click

from conformance.report.tables import Table
from conformance.report.terminal import make_console, print_table
from tools.benchmark import large_model, scaling, suite

_PARTS = {"suite": suite.measure, "scaling": scaling.measure, "gpt2": large_model.measure}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
def main(parts: tuple[str, ...]) -> None:
    """Measure the named parts, or all. Keep the machine otherwise idle."""
    for name in parts or _PARTS:
        rows = [list(row) for row in _PARTS[name]()]
        print_table(make_console(), Table(name, ["measure", "figure", "target"], rows))


main()
