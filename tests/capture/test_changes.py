"""A second look at a node finds each kind of edit, although it first compares only identities."""

import copy
from unittest import mock

import pytest
import torch

from conformance.capture.lineage import changes
from conformance.capture.lineage.changes import comparable_meta, differing_fields, look_at


@pytest.fixture
def view():
    graph = torch.fx.Graph()
    x = graph.placeholder("x")
    node = graph.call_function(torch.ops.aten.t.default, (x,))
    x.meta["val"] = torch.zeros(2, 3)
    node.meta |= {"val": x.meta["val"].t(), "custom": {"stage": 0}, "from_node": [], "seq_nr": 1}
    return node


EDITS = {
    "annotations": lambda node: node.meta["custom"].update(stage=1),
    "provenance": lambda node: node.meta["from_node"].append("source"),
    "autograd_pairing": lambda node: node.meta.pop("seq_nr"),
    "stack_trace": lambda node: node.meta.update(stack_trace="a line"),
    "value_meta": lambda node: node.meta.update(val=torch.zeros(5)),
    "fake_value": lambda node: node.args[0].meta.update(val=torch.zeros(2, 3)),
}


@pytest.mark.parametrize("field", EDITS)
def test_an_edit_is_found(view, field):
    before = look_at(view, None)
    assert look_at(view, before) is before
    EDITS[field](view)
    after = look_at(view, before)
    assert after.comparable == comparable_meta(view)
    assert field in differing_fields(before.comparable, after.comparable)


def test_an_added_field_may_compare_more_deeply(view):
    view.meta["plan"] = {"ranks": [0]}
    with (
        mock.patch.object(changes, "_added_keys", lambda: frozenset(["plan"])),
        mock.patch.object(changes, "_comparables", lambda: [("plan", "plan", copy.deepcopy)]),
    ):
        before = look_at(view, None)
        view.meta["plan"]["ranks"].append(1)
        assert differing_fields(before.comparable, look_at(view, before).comparable) == {"plan"}
