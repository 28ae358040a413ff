"""`conformance watch` on whole programs."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support import REPOSITORY, conformance, write

STEP = """
    import sys
    assert "torch" not in sys.modules  # so that a program can set torch's environment first
    import torch

    def step():
        x = torch.randn(3, requires_grad=True)
        model = torch.compile(lambda x: torch.dropout(x.sin(), 0.5, True), backend="aot_eager")
        model(x).sum().backward()
        print(x.grad, torch.rand(1), flush=True)
"""


def cells(report):
    return json.loads(report.read_text())["cells"]


def plain(*arguments, cwd):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def test_the_example_is_green_and_its_lossy_pass_is_named_until_it_is_accepted(tmp_path):
    script, known = REPOSITORY / "examples/train.py", tmp_path / "known.toml"
    healthy = conformance("watch", script, "--steps", "2", cwd=tmp_path, INDUCTOR_PROVENANCE="1")
    assert healthy.returncode == 0, healthy.stderr
    assert healthy.stdout.count("loss") == 2 and "without comparing numbers" in healthy.stderr
    assert "from_node" not in healthy.stderr and "Note:" not in healthy.stderr
    assert "Could not check your annotations (none found)" in healthy.stderr

    lossy = conformance("watch", "--html", "a.html", script, "--steps=2", "--lossy", cwd=tmp_path)
    assert (lossy.returncode, lossy.stdout) == (1, healthy.stdout)
    assert "culprit:  divide_to_multiply" in lossy.stderr and "tracking is off" in lossy.stderr
    assert (tmp_path / "a.html").read_text().startswith("<!doctype html>")

    accepted = conformance("watch", "--known", known, "--accept", script, "--lossy", cwd=tmp_path)
    assert accepted.returncode == 0 and "divide_to_multiply" in known.read_text()


def test_a_failing_program_keeps_its_output_numbers_and_status_and_gets_a_report(tmp_path):
    write(tmp_path / "a b/steps.py", STEP)
    main = "import sys, steps, torch\ntorch.manual_seed(0)\nsteps.step()\nprint(sys.argv)\nexit(7)"
    write(tmp_path / "a b/main.py", main)
    expected = plain("a b/main.py", "--json", "x", cwd=tmp_path)
    ran = conformance("watch", "--json", "r.json", "a b/main.py", "--json", "x", cwd=tmp_path)
    assert (ran.returncode, ran.stdout) == (7, expected.stdout)
    (cell,) = cells(tmp_path / "r.json")
    assert (cell["case"], cell["status"]) == ("a b/steps.py:8", "passed")
    assert [graph["role"] for graph in cell["stages"][-1]["graphs"]] == ["forward", "backward"]


def test_a_program_that_compiles_nothing_is_not_green(tmp_path):
    ran = conformance("watch", "-m", "platform", cwd=tmp_path)
    assert ran.returncode == 2 and "compiled nothing" in ran.stderr and ran.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["nosuch.py"], "nosuch.py: no such file"),
        (["--jsn", "a.py"], "No such option"),
        (["--accept", "-m", "platform"], "--known"),
    ],
)
def test_bad_input_is_named_before_anything_runs(tmp_path, arguments, message):
    ran = conformance("watch", *arguments, cwd=tmp_path)
    assert (ran.returncode, ran.stdout) == (2, "") and message in ran.stderr


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_the_program_gets_ctrl_c_once(tmp_path, send):
    program = """
        import time
        try:
            print("ready", flush=True)
            time.sleep(60)
        except KeyboardInterrupt:
            time.sleep(1.5)
            print("saved")
            raise
    """
    command = [sys.executable, "-m", "conformance", "watch", write(tmp_path / "a.py", program)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as watching:
        assert watching.stdout.readline() == "ready\n"
        send(watching.pid, signal.SIGINT)
        output, ours = watching.communicate()
    assert (watching.returncode, output) == (-signal.SIGINT, "saved\n")
    assert "compiled nothing" in ours


def test_tests_under_xdist_are_named_and_so_is_a_child_that_escapes(tmp_path):
    write(tmp_path / "steps.py", STEP)
    tests = """
        import subprocess, sys, steps
        def test_step():
            steps.step()
        def test_child():
            subprocess.run([sys.executable, "-E", "-c", "import torch, time; time.sleep(1)"])
    """
    write(tmp_path / "test_a.py", tests)
    ran = conformance("watch", "--json", "r.json", "-m", "pytest", "-v", "-n1", cwd=tmp_path)
    assert ran.returncode == 1, ran.stdout + ran.stderr
    step, child = cells(tmp_path / "r.json")
    assert (step["case"], step["status"]) == ("test_a.py::test_step", "passed")
    assert "time.sleep(1)" in child["case"] and "was not watched" in ran.stderr


RANKS = """
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    class Layer(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).tanh()

    class Layers(torch.nn.ModuleList):
        def forward(self, x):
            return self[1](self[0](x))

    def layers():
        torch.manual_seed(0)
        return Layers([Layer(600, 600), Layer(600, 600)])  # large enough for two of DDP's buckets

    def train(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            loss = model(torch.full((2, 600), dist.get_rank() + 1.0)).square().mean()
            loss.backward()
            optimizer.step()
        with open(f"losses{dist.get_rank()}.txt", "a") as file:
            print(loss.item(), file=file)

    dist.init_process_group("gloo")
    replicated = torch.nn.parallel.DistributedDataParallel(layers(), bucket_cap_mb=1)
    train(torch.compile(replicated, backend="aot_eager"))
    sharded, mesh = layers(), init_device_mesh("cpu", (2,))
    for layer in sharded:
        layer.compile(backend="aot_eager")
        fully_shard(layer, mesh=mesh)
    train(fully_shard(sharded, mesh=mesh))
    dist.destroy_process_group()
"""


def test_ddp_and_fsdp_on_two_ranks_give_one_report_and_the_same_losses(tmp_path):
    write(tmp_path / "ranks.py", RANKS)
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr")
    torchrun += ("127.0.0.1", "ranks.py")
    assert plain(*torchrun, cwd=tmp_path).returncode == 0
    ran = conformance("watch", "--json", "r.json", *torchrun, cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr
    for rank in (0, 1):
        losses = (tmp_path / f"losses{rank}.txt").read_text().split()
        assert losses[:2] == losses[2:]
        assert sum(f"(rank {rank})" in each["case"] for each in cells(tmp_path / "r.json")) >= 2


TRAINER = """
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    torch.manual_seed(0)
    sizes = dict(n_layer=1, n_head=2, n_embd=16, vocab_size=32, n_positions=8, use_cache=False)
    model = GPT2LMHeadModel(GPT2Config(**sizes))
    rows = [{"input_ids": each, "labels": each} for each in torch.randint(32, (8, 8))]
    arguments = TrainingArguments(
        "out", max_steps=2, per_device_train_batch_size=2, torch_compile=True, use_cpu=True,
        report_to=[], save_strategy="no", disable_tqdm=True,
    )
    print("loss", Trainer(model, arguments, train_dataset=rows).train().training_loss)
"""


def test_transformers_trainer_runs_unchanged(tmp_path):
    pytest.importorskip("accelerate", reason="the nox session `integration` runs it")
    write(tmp_path / "trainer.py", TRAINER)
    expected = plain("trainer.py", cwd=tmp_path).stdout.splitlines()[-1]
    ran = conformance("watch", "--json", "r.json", "trainer.py", cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.splitlines()[-1] == expected and expected.startswith("loss")
    assert "inductor" in {each["pipeline"] for each in cells(tmp_path / "r.json")}
