"""A torch that lacks a name, skips a hook or breaks our code gives an `error`, never a pass."""

import types
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from support import run_case
from torch._dynamo import functional_export
from torch._functorch import aot_autograd
from torch._inductor import compile_fx
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from conformance import Case
from conformance.data.results import Status


def sine(change, **fields):
    return Case(
        lambda: lambda x: x.sin(),
        lambda: (torch.randn(3),),
        context=contextmanager(change),
        **fields,
    )


def with_own_globals(function):
    """A copy that goes on calling what its module holds now, whatever is patched there later."""
    copy = types.FunctionType(
        function.__code__, dict(function.__globals__), closure=function.__closure__
    )
    copy.__defaults__, copy.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return copy


def assert_error(cell, words):
    assert cell.status is Status.ERROR and not cell.findings
    assert words in cell.reason


def test_a_name_that_this_release_should_have():
    def renamed():
        del functional_export.dynamo_graph_capture_for_export
        yield

    assert_error(run_case(sine(renamed), "aot_joint"), "has no torch._dynamo.functional_export")


def test_a_hook_that_torch_no_longer_calls():
    def bypassed():
        from torch._dynamo.backends import common

        common.aot_module_simplified = with_own_globals(aot_autograd.aot_module_simplified)
        yield

    assert_error(run_case(sine(bypassed), "backend-aot_eager"), "no longer calls torch._functorch")


def test_post_grad_passes_that_run_out_of_sight():
    def bypassed():
        owner = compile_fx._InProcessFxCompile
        owner.codegen_and_compile = with_own_globals(owner.codegen_and_compile)
        yield

    assert_error(run_case(sine(bypassed), "inductor"), "_recursive_post_grad_passes")


def test_an_exception_in_a_hook_of_ours():
    def renamed():
        gone = property(mock.Mock(side_effect=AttributeError("passname")), lambda *_: None)
        GraphTransformObserver.passname = gone
        GraphTransformObserver._check_disable_pass = lambda _: False
        yield

    cell = run_case(sine(renamed, stop_after=["post_grad"]), "inductor")
    assert_error(cell, "fx-conformance failed in its hook")


@pytest.mark.parametrize("arguments", [(), (None,)])
def test_a_pass_that_misuses_a_hooked_function_has_a_finding(arguments):
    def misuse(module):
        module.graph.create_node(*arguments, *arguments)

    case = Case(lambda: torch.sin, lambda: (torch.randn(3),), passes={"captured": [misuse]})
    (finding,) = run_case(case, "export_nonstrict").unexplained
    assert (finding.kind, finding.stage) == ("raised", "pass:misuse")


def test_a_hook_that_did_not_fire_is_tried_without_the_users_settings():
    config = {
        "inductor.max_autotune": True,
        "inductor.max_autotune_gemm_backends": "TRITON",  # of which the CPU has none
    }
    case = Case(lambda: torch.sin, lambda: (torch.randn(3),), config=config)
    cell = run_case(case, "inductor")
    assert (cell.status, cell.reason) == ("passed", None)


def test_kernels_without_code_are_not_passed():
    def emptied():
        from torch._inductor.output_code import CompiledFxGraph

        post_compile = CompiledFxGraph.post_compile

        def forgetting(self, *args, **kwargs):
            post_compile(self, *args, **kwargs)
            self.source_code, self.inductor_provenance_mapping_str = "", "{}"

        CompiledFxGraph.post_compile = forgetting
        yield

    (finding,) = run_case(sine(emptied), "inductor").unexplained
    assert (finding.kind, finding.stage) == ("unjudged", "kernels")
