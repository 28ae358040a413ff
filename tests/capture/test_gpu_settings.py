"""What the harness does for a GPU, as far as the CPU shows it. None of it is a CUDA result."""

import os

import pytest
import torch
from support import run_case

from conformance import Case, InputError, Kernel, Node
from conformance.data.options import Limits
from conformance.data.trace import EagerOp, TensorType, Value, Witness
from conformance.judge.expect import select_for_device
from conformance.run.isolation import run_isolated
from conformance.torch_internals.settings import prepare_process


def witness_on(*devices):
    values = (Value(TensorType("float32", (), each), 1, 0, (0, 0)) for each in devices)
    return Witness(ops=(EagerOp("aten.sin.default", 0, tuple(values)),))


def test_an_expectation_is_for_its_device_or_for_both():
    both, cpu, cuda = Node("sin"), Node("cos", device="cpu"), Kernel(["tan"], device="cuda")
    assert select_for_device([both, cpu, cuda], witness_on("cpu")) == [both, cpu]
    assert select_for_device([both, cpu, cuda], witness_on("cpu", "cuda")) == [both, cuda]
    with pytest.raises(InputError, match="unknown device 'gpu'"):
        Node("sin", device="gpu")


def test_only_this_devices_expectations_are_judged():
    expect = [Node("cos", device="cpu"), Node("tan", device="cuda")]
    cell = run_case(Case(lambda: torch.sin, lambda: (torch.randn(3),), expect=expect), "dynamo")
    assert [each.op for each in cell.findings] == ["cos"]


def test_turning_tf32_off_leaves_export_working_for_a_model_that_sets_a_precision(monkeypatch):
    monkeypatch.setattr(torch.cuda, "init", lambda: None)

    def work():
        prepare_process("cuda")
        torch.backends.fp32_precision = "tf32"
        torch.export.export(torch.nn.Tanh(), (torch.ones(2),))
        return os.environ["NVIDIA_TF32_OVERRIDE"]

    result = run_isolated(work, Limits())
    assert result.value == "0", result.output


@torch.library.custom_op("gpu_settings::address", mutates_args=())
def address(tensor: torch.Tensor, file: str) -> torch.Tensor:
    with open(file, "a") as log:  # noqa: PTH123
        print(tensor.data_ptr(), file=log)
    return tensor.clone()


address.register_fake(lambda tensor, _file: torch.empty_like(tensor))


def test_under_cuda_graphs_kernels_run_three_times_on_fresh_state_at_one_address(tmp_path):
    file = tmp_path / "addresses"

    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(3))
            self.path = str(file)

        def forward(self, x):
            before = address(self.total, self.path)
            self.total.add_(x)
            return before

    case = Case(Counting, lambda: (torch.randn(3),), config={"inductor.triton.cudagraphs": True})
    cell = run_case(case, "inductor")
    assert not cell.status.is_bad, cell.reason or cell.unexplained
    *earlier, first, second, third = file.read_text().split()
    assert first == second == third
    assert len(earlier) == 3  # the witness, and the stages pre_grad and post_grad
