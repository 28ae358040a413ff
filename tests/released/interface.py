"""The arguments, attributes and flags that the package has now, as `interface.json` lists them."""

import dataclasses
import inspect

import click
import msgspec

from conformance.cli import main


def members(value):
    """The positional and the keyword arguments of a callable, and the attributes of a class."""
    if not callable(value) or inspect.getattr_static(value, "__origin__", None):
        return {}
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # an exception without a constructor of its own
        parameters = []
    is_data = dataclasses.is_dataclass(value) or isinstance(value, type(msgspec.Struct))
    if dataclasses.is_dataclass(value):
        parameters = list(inspect.signature(value.__init__).parameters.values())[1:]
    own = [each for each in getattr(value, "__mro__", ()) if "conformance" in each.__module__]
    return {
        "positional": [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD],
        "keyword": sorted(p.name for p in parameters if p.kind is p.KEYWORD_ONLY),
        "required": sorted(p.name for p in parameters if p.default is p.empty),
        "attributes": sorted(
            {name for each in own for name in vars(each) if name[0] != "_"}
            | ({p.name for p in parameters} if is_data else set())
        ),
    }


def flags():
    context = click.Context(main)
    return {
        name: sorted(flag for each in main.get_command(context, name).params for flag in each.opts)
        for name in main.list_commands(context)
    }
