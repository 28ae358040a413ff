"""The simulated GPU does what a GPU would, or raises and names what it cannot do."""

import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from running import case_text, read_cells
from support import conformance, write
from torch._inductor import aoti_compile_and_package, aoti_load_package
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from triton.language.extra import libdevice

from conformance.data.errors import UnsupportedError


def on_gpu(*values):
    return torch.tensor(values, device="cuda")


@triton.jit
def double(source, target, size: tl.constexpr):
    offsets = tl.arange(0, size)
    tl.store(target + offsets, tl.load(source + offsets) * 2)


@triton.jit
def count(target, size: tl.constexpr):
    one, everywhere = tl.full([1], 1.0, tl.float32), tl.full([1], True, tl.int1)
    tl.atomic_add(target + tl.arange(0, size), one, everywhere)


@triton.jit
def bessel(pointer):
    tl.store(pointer, libdevice.j0(tl.load(pointer)))


@triton.jit
def misspelt_instruction(pointer):
    x = tl.load(pointer)
    tl.store(pointer, tl.inline_asm_elementwise("no.such $0, $1;", "=f,f", [x], x.dtype, True, 1))


@pytest.mark.parametrize(
    ("launch", "name"),
    [
        (lambda: torch.cuda._sleep(1), "the CUDA kernel .*spin_kernel"),
        (lambda: torch.nn.GRUCell(1, 1).cuda()(on_gpu(1.0)), "aten::_thnn_fused_gru_cell"),
        (lambda: on_gpu(1.0).to_sparse(), "aten::_to_sparse"),
        (lambda: torch.histc(on_gpu(1, 2)), "aten::histc: .* not implemented for 'Long'"),
        (lambda: bessel[(1,)](on_gpu(1.0)), r"libdevice\.j0"),
    ],
)
def test_what_it_cannot_run_raises_with_its_name(launch, name):
    with pytest.raises(UnsupportedError, match=f"the simulated GPU cannot run {name}"):
        launch()


def test_a_package_of_aot_inductor_runs_its_kernels_and_products(tmp_path):
    class Products(torch.nn.Module):
        def forward(self, x):
            return torch.addmm(x[0, 0], (x @ x).sum(0), x[1], beta=2), (x[0] @ x[1]).tanh()

    x = torch.randn(2, 3, 3, device="cuda")
    program = torch.export.export(Products(), (x,))
    package = aoti_compile_and_package(program, package_path=str(tmp_path / "a.pt2"))
    torch.testing.assert_close(aoti_load_package(package)(x), Products()(x))


def test_efficient_attention_gives_its_seed_on_the_cpu_against_its_meta_function():
    def devices():
        heads = [torch.ones(1, 1, 8, 8, device="cuda")] * 3
        results = torch.ops.aten._scaled_dot_product_efficient_attention(*heads, None, False)
        return [result.device.type for result in results]

    assert devices() == ["cuda", "cuda", "cpu", "cpu"]
    with FakeTensorMode():
        assert devices() == ["cuda"] * 4


def test_a_cell_that_it_cannot_run_is_unsupported_and_all_says_simulated(tmp_path):
    write(tmp_path / "cases/a.py", case_text())
    write(tmp_path / "cases/b.py", case_text("torch.cuda._sleep(1); return x.sin()"))
    reports = {kind: tmp_path / f"run.{kind}" for kind in ("json", "html", "markdown", "junit")}
    options = [f"--{kind}={path}" for kind, path in reports.items()]
    ran = conformance("run", "--device=cuda", "-n0", *options, cwd=tmp_path)
    cells = read_cells(reports["json"])
    assert [cell["status"] for cell in cells.values()] == ["passed", "unsupported"], ran.stdout
    assert "spin_kernel" in cells["b", "dynamo"]["reason"]
    assert '"simulated":true' in reports.pop("json").read_text().replace(" ", "")
    texts = [ran.stdout, *(path.read_text() for path in reports.values())]
    assert ["simulated cuda" in each for each in texts] == [True] * 4


def test_a_triton_kernel_is_compiled_for_sm_90_and_then_interpreted():
    source, target = on_gpu(1.0, 2.0), on_gpu(0.0, 0.0)
    compiled = double[(1,)](source, target, size=2)
    assert target.tolist() == [2.0, 4.0]
    assert ".target sm_90" in compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")


def test_a_triton_kernel_that_does_not_compile_for_sm_90_fails():
    with pytest.raises(Exception, match="ptxas"):
        misspelt_instruction[(1,)](on_gpu(1.0))


def test_an_atomic_add_takes_operands_that_are_broadcast():
    target = torch.zeros(8, device="cuda")
    count[(3,)](target, size=8)
    assert target.tolist() == [3.0] * 8


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(RuntimeError, match="same device"):
        on_gpu(1.0, 2.0) + torch.ones(2)
    with pytest.raises(ValueError, match="cpu tensor"):
        double[(1,)](torch.ones(2), on_gpu(0.0, 0.0), size=2)


def test_a_cuda_graph_runs_nothing_when_captured_and_replays_on_the_same_addresses():
    source, doubled, total = on_gpu(1.0, 2.0), on_gpu(0.0, 0.0), on_gpu(0.0, 0.0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double[(1,)](source, doubled, size=2)
        total += doubled + 1
    assert total.tolist() == [0.0, 0.0]
    graph.replay()
    source.fill_(10)
    graph.replay()
    assert total.tolist() == [24.0, 26.0]


def test_random_numbers_come_from_the_gpus_generator():
    torch.cuda.manual_seed(1)
    cpus = torch.get_rng_state()
    first, second = (torch.rand(4, device="cuda") for _ in range(2))
    torch.cuda.manual_seed(1)
    assert torch.rand(4, device="cuda").tolist() == first.tolist() != second.tolist()
    assert torch.equal(torch.get_rng_state(), cpus)


@pytest.mark.parametrize(
    ("backend", "key_heads"),
    [("FLASH_ATTENTION", 2), ("EFFICIENT_ATTENTION", 4), ("CUDNN_ATTENTION", 4)],
)
def test_fused_attention_and_its_gradients_agree_with_the_cpus(backend, key_heads):
    def results(inputs):
        output = scaled_dot_product_attention(*inputs, is_causal=True, enable_gqa=key_heads < 4)
        gradients = torch.autograd.grad(output.square().sum(), inputs)
        return [each.float().cpu() for each in (output, *gradients)]

    heads = [torch.randn(1, each, 64, 64).half() for each in (4, key_heads, key_heads)]
    with sdpa_kernel(getattr(SDPBackend, backend)):
        found = results([each.cuda().requires_grad_() for each in heads])
    expected = results([each.float().requires_grad_() for each in heads])
    torch.testing.assert_close(found, expected, atol=2e-2, rtol=1e-2)


@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_the_backward_of_fused_attention_drops_what_its_forward_dropped(backend):
    query, key = torch.randn(2, 1, 1, 64, 64, device="cuda").half()
    identity = torch.eye(64, device="cuda").half()[None, None].requires_grad_()
    with sdpa_kernel(getattr(SDPBackend, backend)):
        weights = scaled_dot_product_attention(query, key, identity, dropout_p=0.5)
    (transposed,) = torch.autograd.grad(weights, identity, identity.detach())
    assert 0.4 < (weights == 0).float().mean() < 0.6
    torch.testing.assert_close(transposed.mT, weights)


@pytest.mark.parametrize(
    "options", [{"mode": "sum"}, {"mode": "mean", "padding_idx": 1, "include_last_offset": True}]
)
def test_an_embedding_bag_and_its_gradient_agree_with_the_cpus(options):
    def results(device):
        weight = torch.arange(12.0, device=device).view(4, 3).requires_grad_()
        indices = torch.tensor([0, 1, 3, 2, 1], device=device)
        offsets = torch.tensor([0, 3, 3, 5], device=device)
        output = torch.nn.functional.embedding_bag(indices, weight, offsets, **options)
        return [each.cpu() for each in (output, *torch.autograd.grad(output.sin().sum(), weight))]

    torch.testing.assert_close(results("cuda"), results("cpu"))


def test_results_of_half_precision_have_the_types_that_torch_declares_for_a_gpu():
    def types(x):
        return [each.dtype for each in torch.native_layer_norm(x, [2], None, None, 1e-5)]

    x = on_gpu(1.0, 2.0).half()
    with torch._subclasses.FakeTensorMode() as mode:
        declared = types(mode.from_tensor(x))
    assert types(x) == declared == [torch.float16, torch.float32, torch.float32]


def test_a_fork_of_a_process_that_has_started_cuda_cannot_use_it():
    script = (
        "import os, torch; torch.cuda.is_available()\n"
        "if os.fork() == 0: torch.ones(1, device='cuda'); os._exit(0)\n"
        "os.wait()"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Cannot re-initialize CUDA in forked subprocess" in ran.stderr


def test_the_launcher_names_a_command_that_does_not_exist():
    command = [sys.executable, "-m", "tools.simulator", "no-such-program"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, "cannot run no-such-program" in ran.stderr) == (2, True)
