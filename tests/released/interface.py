"""The package's public surface as plain data. `python interface.py` prints it."""

import dataclasses
import importlib
import inspect
import json

import click
import msgspec

from conformance.cli import main

MODULES = [
    "conformance",
    *(f"conformance.{n}" for n in ("extending", "plugin", "results", "trace")),
]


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


def names(module):
    """Its `__all__`, or else what it defines."""
    defined = (
        name
        for name, value in vars(module).items()
        if name[0] != "_"
        and not inspect.ismodule(value)
        and getattr(value, "__module__", module.__name__) in (module.__name__, "typing", "builtins")
        and name not in ("Any", "Literal")
    )
    return sorted(getattr(module, "__all__", defined))


if __name__ == "__main__":
    modules = map(importlib.import_module, MODULES)
    surface = {m.__name__: {n: members(getattr(m, n)) for n in names(m)} for m in modules}
    print(json.dumps({"names": surface, "flags": flags()}))
