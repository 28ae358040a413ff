"""Faults in Triton kernels' provenance and in CUDA graphs' static inputs are caught."""

import pytest

from tools.faults.torch_faults import why_not_caught
from tools.faults.torch_patches import GPU_FAULTS


@pytest.mark.parametrize("fault", GPU_FAULTS, ids=lambda fault: fault.name)
def test_the_named_check_catches_it_at_the_named_stage(fault):
    assert why_not_caught(fault, "cuda") is None
