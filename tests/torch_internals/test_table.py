"""The table holds every private name of torch's that we use, and its self-test names what broke."""

import ast
import dataclasses
import subprocess
import sys
import types
from functools import partial
from unittest import mock

import pytest
import torch
from support import REPOSITORY

from conformance import Case
from conformance.data.options import Limits
from conformance.data.results import Environment, Status
from conformance.run import warm
from conformance.run.cell import CellRequest, run_cell
from conformance.run.isolation import run_isolated
from conformance.torch_internals.entries import Attribute, Local, Module, Shortcut
from conformance.torch_internals.hooks import hooked
from conformance.torch_internals.names import TABLE, Internals
from conformance.torch_internals.self_test import broken_entries

# The table itself, the calls that prove its hooks, and a script that runs without this package.
DOORS = ("names.py", "triggers.py", "inductor_cache.py")


def in_a_fork(work):
    result = run_isolated(work, Limits())
    assert not result.failure, result.output
    return result.value


def test_every_entry_works():
    assert in_a_fork(lambda: list(broken_entries())) == []


def without(name):
    """A copy of the entry, in a torch that lacks its name. C's classes refuse a real deletion."""
    copy = dataclasses.replace(name)
    if isinstance(name, Module):
        copy.path += "_gone"
    elif isinstance(name, Local):
        vars(copy)["owner"] = types.SimpleNamespace(**{name.attribute: lambda: None})
    else:
        vars(copy)["owner"] = type("Emptied", (), {}) if isinstance(name, Attribute) else Emptied()
    return copy


class Emptied:
    def __getattribute__(self, _name):
        raise AttributeError


@pytest.mark.parametrize("name", [n for n in TABLE if not isinstance(n, Shortcut)], ids=str)
def test_an_entry_that_is_taken_away_is_named(name):
    with mock.patch.object(torch, "__version__", "99.0.0"):
        (failure,) = broken_entries([without(name)])
    assert str(name) in failure and name.purpose in failure


def _verdict_without_fake_store(release):
    delattr(Internals.FakeStore.owner, "FakeStore")
    warm._self_test_failures.cache_clear()  # another test may have run it in this process
    case = Case(lambda: torch.sin, lambda: (torch.ones(1),))
    return run_cell(lambda: case, CellRequest("a", "eager", Environment(release, "3", "cpu")))


def test_it_runs_by_itself_only_on_an_unrecorded_release():
    assert in_a_fork(partial(_verdict_without_fake_store, "2.13.0")).status is Status.PASSED
    cell = in_a_fork(partial(_verdict_without_fake_store, "2.99.0"))
    assert cell.status is Status.ERROR and "fake_pg.FakeStore" in cell.reason


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names(tree):
    """The private imports from torch, and the private attributes that the file does not define."""
    nodes = list(ast.walk(tree))
    own = {each.name for each in nodes if isinstance(each, ast.FunctionDef)}
    own.add("_replace")  # of namedtuples
    own |= {e.attr for e in nodes if isinstance(e, ast.Attribute) and isinstance(e.ctx, ast.Store)}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("torch"):
            yield from filter(is_private, [*node.module.split("."), *(e.name for e in node.names)])
        elif isinstance(node, ast.Attribute) and is_private(node.attr) and node.attr not in own:
            owner = ast.unparse(node.value)
            if owner not in ("self", "super()", *sys.stdlib_module_names):
                yield f"{owner}.{node.attr}"


def test_no_other_file_uses_a_private_name():
    files = (each for each in (REPOSITORY / "conformance").rglob("*.py") if each.name not in DOORS)
    found = {file.name: [*private_names(ast.parse(file.read_bytes()))] for file in files}
    assert {name: each for name, each in found.items() if each} == {}


def test_it_leaves_the_process_that_forks_the_cells_untouched():
    program = (
        "import sys; from conformance.run import warm; warm.import_torch('cpu');"
        "before = set(sys.modules); assert warm.failures_on_unrecorded('2.99.0') == ();"
        "assert not [each for each in set(sys.modules) - before if each.startswith('torch')]"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_hooked_function_keeps_the_attributes_that_torch_calls():
    name = Internals.trace_body
    clear_cache = name.get().clear_cache
    with hooked((name, lambda trace, operation: trace(operation))):
        assert getattr(name.owner, name.attribute).clear_cache is clear_cache
