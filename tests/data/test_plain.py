"""What a rule finds in `node.meta` for a key of the user's."""

import enum
import json

import pytest

from conformance.data.plain import plain_copy

Placement = enum.IntEnum("Placement", ["SHARD"])


@pytest.mark.parametrize(
    ("value", "copy"),
    [
        ({"mesh": (0, [1.5, None, False])}, {"mesh": (0, [1.5, None, False])}),
        ({0: {"b", "a"}}, {"0": ["a", "b"]}),
        ([Placement.SHARD, object()], ["SHARD", "<object>"]),
    ],
)
def test_a_value_becomes_plain_data(value, copy):
    assert plain_copy(value) == copy


def test_a_later_edit_does_not_reach_the_copy():
    value = {"devices": [0]}
    copy = plain_copy(value)
    value["devices"].append(1)
    assert copy == {"devices": [0]}


def test_a_value_that_holds_itself_is_cut_short():
    value = []
    value.append(value)
    assert '"<list>"' in json.dumps(plain_copy(value))
