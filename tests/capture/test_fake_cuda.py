"""The device plumbing, on fake CUDA tensors. No GPU is involved, so none of it is a CUDA result."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from conformance import Case, InputError
from conformance.capture.instance import build
from conformance.capture.program import Program
from conformance.capture.recorder import Recorder
from conformance.data.trace import Stage, Trace, Witness
from conformance.execution.isolation import run_isolated
from conformance.records.snapshots.text import render_trace
from conformance.spec.limits import Limits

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
        with FakeTensorMode():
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
