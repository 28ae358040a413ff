"""A user's own model, pass and flow, on the simulated GPU."""

import subprocess
import sys

import torch
from support import REPOSITORY, conformance

from conformance import audit


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)
        self.norm = torch.nn.LayerNorm(8)

    def forward(self, x):
        return self.norm(self.linear(x).tanh())


def forget_tanh(module):
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.tanh.default):
        del node.meta["stack_trace"]


def trained():
    """A model that is on the device, in a process whose autograd has started its GPU thread."""
    model, x = Block().cuda(), torch.randn(4, 8, device="cuda")
    model(x).square().sum().backward()
    return model, (x,)


def test_a_model_that_is_on_the_device_is_audited_and_left_as_it_was():
    model, args = trained()
    gradient = model.linear.weight.grad.clone()
    result = audit(model, args, device="cuda", pipelines=["export_strict", "inductor"])
    assert result.report.environment.simulated
    kernels = [name for each in result.report.cells[-1].stages[-1].kernels for name in each.built]
    assert any(name.startswith("triton_") for name in kernels)
    assert torch.equal(model.linear.weight.grad, gradient)


def test_a_stock_encoder_layer_in_float32_shows_one_defect_of_its_attention():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True).cuda()
    result = audit(layer, (torch.randn(1, 4, 16).cuda(),), device="cuda", pipelines=["aot_joint"])
    wrong = [found for found in result.report.cells[-1].findings if found.check == "value_meta"]
    attention = "aten._scaled_dot_product_efficient_attention.default"
    assert [found.op for found in wrong] == [attention, *["operator.getitem"] * 2, *["input"] * 2]
    assert {found.known for found in wrong} == {"attention-seed-value-is-on-the-gpu"}


def test_a_pass_that_drops_a_field_is_blamed():
    options = {"pipelines": ["aot_joint"], "passes": {"joint": [forget_tanh]}, "check": False}
    result = audit(*trained(), device="cuda", **options)
    assert {(each.check, each.culprit.function) for each in result.new} == {
        ("stack_trace", "forget_tanh")
    }


def test_the_step_of_a_flow_that_drops_a_field_is_named():
    flow = "--flow=examples/own_toolchain.py:lower"
    ran = conformance("audit", "examples/mlp.py:example", flow, "--device=cuda", cwd=REPOSITORY)
    assert ran.returncode == 1, ran.stderr
    assert "stack_trace missing at rewritten" in ran.stdout
    assert "simulated cuda" in ran.stdout


def test_a_defect_that_needs_a_gpu_is_reproduced_without_the_harness(tmp_path):
    cell = ("cuda/convolution_channels_last", "--pipeline=export_nonstrict", "--device=cuda")
    ran = conformance("reproduce", *cell, "--finding=2", "-o", "bug.py", cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr
    script = (tmp_path / "bug.py").read_text()
    assert "simulated cuda" in script.partition("\n")[0]
    assert "import conformance" not in script
    failed = subprocess.run(
        [sys.executable, "bug.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "AssertionError" in failed.stderr
