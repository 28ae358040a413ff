"""The device plumbing, on fake CUDA tensors. No GPU is involved, so none of it is a CUDA result."""

import dataclasses

import pytest
import torch
from support import REPOSITORY, run_case
from torch._inductor.fx_passes import pad_mm
from torch._inductor.graph import GraphLowering
from torch._subclasses.fake_tensor import FakeTensorMode

from conformance import Case, InputError
from conformance.capture import observations
from conformance.capture.instance import build
from conformance.capture.program import Program
from conformance.capture.recorder import Recorder
from conformance.capture.tracing import capture_trace
from conformance.checks.checking import check_trace
from conformance.data.trace import Stage, Trace, Witness
from conformance.execution.isolation import run_isolated
from conformance.execution.loading import load_case
from conformance.records.snapshots.text import render_trace
from conformance.spec.limits import Limits
from tools.gpu_passes import stop_lowering

pytestmark = pytest.mark.skipif(
    not torch.backends.cuda.is_built(),
    reason="fake CUDA tensors can abort a CPU build of torch: run `nox -s fake_cuda`",
)


class Shifted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.ones(3))

    def forward(self, x, y):
        return x * self.shift + y + torch.zeros(3, device=x.device)


def aliased():
    x = torch.randn(4, 3)
    return x, torch.ops.aten.alias(x)


def with_fakes(work):
    def run():
        with FakeTensorMode(allow_non_fake_inputs=True):  # such as a generator's state
            try:
                return work()
            except InputError as error:
                return str(error)

    result = run_isolated(run, Limits())
    assert result.failure is None, result.output
    return result.value


def test_factories_make_their_tensors_on_the_device_and_keep_aliases():
    def work():
        instance = build(Case(Shifted, aliased), "cuda", None, 0)
        tensors = instance.state() | instance.inputs()
        shared = instance.args[0].untyped_storage() is instance.args[1].untyped_storage()
        return {name: tensor.device.type for name, tensor in tensors.items()}, shared

    assert with_fakes(work) == (dict.fromkeys(["buffer shift", "input 0", "input 1"], "cuda"), True)


def test_a_case_that_stays_on_the_cpu_is_refused():
    case = Case(lambda: torch.sin, lambda: (torch.randn(3, device="cpu"),))
    message = with_fakes(lambda: build(case, "cuda", None, 0))
    assert message == "the run is on cuda, but the case's tensors are on cpu"


def exported(device):
    case = Case(Shifted, lambda: (torch.randn(4, 3), torch.randn(3)))
    instance = build(case, device, None, 0)
    recorder = Recorder()
    recorder.add(Program(torch.export.export(instance.model, instance.args).graph_module))
    stage = Stage("captured", graphs=recorder.graphs())
    devices = {each.device for _, node in stage.nodes() for each in node.declared or () if each}
    return devices, render_trace(Trace("export_nonstrict", Witness(), (stage,)))


def test_the_trace_has_the_device_and_the_snapshot_does_not():
    devices, text = with_fakes(lambda: exported("cuda"))
    assert devices == {"cuda"}
    assert "aten.zeros" in text
    assert with_fakes(lambda: exported("cpu")) == ({"cpu"}, text)


def shipped(name):
    return load_case(REPOSITORY / f"cases/cuda/{name}.py", "cuda")


@pytest.mark.parametrize(
    ("name", "pipeline", "stage", "lost"),
    [
        ("autocast_policy", "aot_joint", "captured", set()),
        ("convolution_channels_last", "inductor", "post_grad", set()),
        ("cudagraph_static_inputs", "inductor", "post_grad", set()),
        ("dropout", "export_nonstrict", "decomposed", set()),
        ("online_softmax", "inductor", "post_grad", {"annotations", "module_stack", "stack_trace"}),
        ("padded_matmul", "inductor", "post_grad", set()),
        ("unfused_bias", "inductor", "post_grad", set()),
    ],
)
def test_forward_graphs_are_as_the_cases_expect_of_a_gpu(name, pipeline, stage, lost, monkeypatch):
    """Here torch's own device checks decide. Fakes have no values and no backward."""
    monkeypatch.setattr(observations, "_deviation", lambda *_: None)
    monkeypatch.setattr(GraphLowering, "run", stop_lowering)
    for check in ("has_triton", "has_triton_for_device"):  # by release
        monkeypatch.setattr(pad_mm, check, lambda *_: True, raising=False)

    def work():
        case = shipped(name)
        expect = [dataclasses.replace(e, device=None) for e in case.expect if e.device != "cpu"]
        case = dataclasses.replace(case, expect=expect, inference=True, stop_after=[stage])
        with monkeypatch.context() as patch:
            if name == "autocast_policy":  # it turns itself off where it finds no GPU
                patch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
                patch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
            trace = capture_trace(case, pipeline, "cuda")
        unmet = [each for each in check_trace(trace, case).findings if each.check == "expect"]
        return trace.stages[-1].name, trace.stages[-1].raised, {each.field for each in unmet}

    last, raised, unmet = with_fakes(work)
    assert (last, raised) == (stage, None)
    assert unmet <= lost


def test_the_efficient_attention_kernel_has_the_layout_that_its_case_expects():
    def work():
        case = shipped("attention_efficient")
        args = build(case, "cuda", None, 0).args
        with torch.no_grad():
            result = torch.ops.aten._scaled_dot_product_efficient_attention(*args, None, False)[0]
        return list(result.stride()), case.expect[0].strides

    found, expected = with_fakes(work)
    assert found == expected


@pytest.mark.parametrize("pipeline", ["eager", "aot_joint", "inductor"])
def test_the_case_of_a_triton_kernel_passes_on_tritons_interpreter(pipeline, monkeypatch):
    from triton.runtime.interpreter import InterpretedFunction
    from triton.runtime.jit import JITFunction

    def interpreted(kernel, *args, **kwargs):
        return InterpretedFunction(kernel.fn).run(*args, **kwargs)

    monkeypatch.setattr(JITFunction, "run", interpreted)
    monkeypatch.setattr(GraphLowering, "run", stop_lowering)
    case = dataclasses.replace(shipped("user_triton_kernel"), requires=[], stop_after=["post_grad"])
    cell = run_case(case, pipeline)
    assert not cell.status.is_bad, cell.reason or cell.unexplained
