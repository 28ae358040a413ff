"""What saves time changes nothing that torch produces, and a release may lack any of it."""

import resource
import sys
from contextlib import ExitStack, nullcontext
from unittest import mock

import pytest
import torch
from support import run_case
from torch._inductor.dtype_propagation import DtypePropagationOpsHandler
from torch._inductor.utils import OpDtypeRule, op_dtype_propagation_rules, run_and_get_code

from conformance import Case
from conformance.data.results import Status
from conformance.torch_internals.entries import Shortcut
from conformance.torch_internals.names import TABLE
from conformance.torch_internals.roomy_stack import call_on_roomy_stack
from conformance.torch_internals.settings import NO_GRAPH_CACHES, in_this_thread
from conformance.torch_internals.shortcuts import compiling_sooner, decomposing_sooner

SHORTCUTS = [name for name in TABLE if isinstance(name, Shortcut)]


def layers():
    return torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.LayerNorm(6), torch.nn.GELU())


@pytest.mark.parametrize("name", SHORTCUTS, ids=str)
def test_this_release_has_each_shortcut(name):
    assert name.get() is not None


def test_a_cell_passes_on_a_release_that_has_none():
    with ExitStack() as stack:
        for name in SHORTCUTS:
            stack.enter_context(mock.patch.object(name, "attribute", "gone"))
        cell = run_case(Case(layers, lambda: (torch.randn(2, 4),)), "export_nonstrict")
    assert cell.status is Status.PASSED and "decomposed" in cell.snapshot


def kernels_under(context):
    torch.compiler.reset()
    with in_this_thread(NO_GRAPH_CACHES), torch.no_grad(), context:
        _, (code,) = run_and_get_code(torch.compile(layers()), torch.randn(2, 4))
    return code.partition("\n")[2]  # the first line numbers the compilation


def test_inductor_writes_the_same_kernels():
    code = kernels_under(compiling_sooner())
    assert "cpp_fused" in code and code == kernels_under(nullcontext())


def test_a_program_is_decomposed_alike():
    program = torch.export.export(layers(), (torch.randn(2, 4),))
    with decomposing_sooner():
        decomposed = str(program.run_decompositions())
    assert "addmm" in decomposed and decomposed == str(program.run_decompositions())


def test_a_dtype_rule_that_is_registered_later_is_loaded():
    with compiling_sooner():
        DtypePropagationOpsHandler()
        with mock.patch.dict(op_dtype_propagation_rules, sin=OpDtypeRule(None, torch.int8)):
            assert DtypePropagationOpsHandler().sin() is torch.int8
        assert DtypePropagationOpsHandler().sin(1.0) is torch.float32


def faults_in_recursions():
    def descend(depth):
        return depth and descend(depth - 1)

    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(500):
        descend(500)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a thread's page faults")
def test_a_roomy_stack_is_mapped_once():
    assert call_on_roomy_stack(faults_in_recursions) < 100
