"""The option of every command that ends in a summary."""

import click

verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Print all that the summary only counts."
)
