import copy
import gc
import weakref

import pytest
import torch

from conformance.torch_internals.op_names import function_name, op_text, target_text


@pytest.mark.parametrize("name", [function_name, op_text, target_text])
def test_a_copy_of_an_op_is_named_and_not_kept(name):
    """Export makes one for each node. A table of them would take quadratic time."""
    op = copy.copy(torch.ops.aten.view.default)
    kept = weakref.ref(op)
    assert name(op) == "aten.view.default"
    del op
    gc.collect()
    assert kept() is None
