"""`audit` gives the same result from any caller, and leaves it as it was."""

import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from running import eventually
from support import write

from conformance import InputError, audit
from conformance.run import child
from conformance.run.forking import why_not_fork_caller
from conformance.run.warm import import_torch, warm

LOCK = threading.Lock()


@pytest.fixture(autouse=True, scope="module")
def _imports_paid_once():
    import_torch("cpu")
    warm("dynamo")


def net():
    return torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))


def make():
    with LOCK:
        return net(), (torch.randn(2, 3),)


def cells(*arguments, pipelines=("aot_joint",), **options):
    result = audit(*arguments, pipelines=pipelines, timeout=120, **options)
    assert not result.report.notes
    # Without the stages, whose `seq_nr` count from wherever autograd had got to.
    return [replace(cell, seconds=0, stages=()) for cell in result.report.cells]


@pytest.fixture(scope="module")
def plain():
    (cell,) = cells(make)
    assert cell.coverage[-1].stage == "partitioned"
    return [cell]


@contextmanager
def thread_holding(lock):
    holds, done = threading.Event(), threading.Event()

    def hold():
        with lock:
            holds.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    try:
        holds.wait()
        yield
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize(
    "context",
    [
        torch.no_grad,
        torch.inference_mode,
        partial(torch.autocast, "cpu"),
        partial(thread_holding, LOCK),
    ],
    ids=["no_grad", "inference_mode", "autocast", "thread"],
)
def test_the_callers_context_changes_nothing(plain, context):
    with context():
        assert cells(make) == plain


def test_tensors_made_in_inference_mode_are_audited_with_a_backward(plain):
    with torch.inference_mode():
        (cell,) = cells(*make())
    assert cell.snapshot == plain[0].snapshot


def test_a_model_that_was_compiled_and_trained_is_unwrapped_and_left_as_it_was():
    model, x = net(), torch.randn(2, 3)
    (expected,) = cells(model, (x,), pipelines=["dynamo"])
    model[0] = torch.compile(model[0], backend="eager")
    model[1].forward = torch.compile(model[1].forward, backend="eager")
    compiled = torch.compile(model, backend="eager")
    compiled(x).sum().backward()
    before = {name: each.clone() for name, each in compiled.state_dict().items()}
    report = audit(compiled, (x,), pipelines=["dynamo"]).report
    torch.compiler.reset()
    assert report.cells[0].snapshot == expected.snapshot
    assert [cell.pipeline for cell in report.cells] == ["dynamo", "backend-eager"]
    torch.testing.assert_close(compiled.state_dict(), before, rtol=0, atol=0)


def test_pythons_and_numpys_generators_are_seeded_for_a_tracer_too():
    def jitter(x):
        return x * random.random() + np.random.rand()

    def noisy():
        return jitter, (torch.full((3,), random.random() + np.random.rand()),)

    found = cells(noisy, pipelines=["eager", "export_nonstrict"], stop_after=["captured"])
    assert [(cell.status.is_bad, "float32[3]" in cell.snapshot) for cell in found] == [
        (False, True)
    ] * 2


def test_the_timeout_holds_for_the_factory():
    def slow():
        time.sleep(600)

    with pytest.raises(InputError, match=r"(?s)preparing slow timed out after 0.5 s.* in slow"):
        audit(slow, timeout=0.5)


class Locked(torch.nn.Tanh):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Stuck(torch.nn.Tanh):
    def __getstate__(self):
        with LOCK:
            return super().__getstate__()


def test_a_model_that_cannot_be_sent_is_refused_and_not_forked(monkeypatch):
    monkeypatch.delattr(child, "fork")
    refusal = r"(?s)cannot send the model.*another thread is running.*pass a function from it"
    with thread_holding(LOCK), pytest.raises(InputError, match=refusal):
        audit(Locked(), (torch.randn(3),))


def test_the_timeout_holds_for_pickling_the_model():
    with thread_holding(LOCK), pytest.raises(InputError, match=r"pickling .* timed out after 1 s"):
        audit(Stuck(), (torch.randn(3),), timeout=1)
    assert eventually(lambda: not why_not_fork_caller())


def test_the_timeout_holds_for_the_factory_in_a_fresh_interpreter():
    with thread_holding(LOCK), pytest.raises(InputError, match=r"preparing .* timed out after 2 s"):
        audit(lambda: time.sleep(600), timeout=2)


def test_no_fork_is_trusted_where_torch_sees_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert why_not_fork_caller() == "torch sees a GPU"


NOTEBOOK = '''
import dataclasses, linecache, threading, time
import torch
from conformance import audit

CELL = """
@dataclasses.dataclass
class Pair:
    whole: torch.Tensor
    row: torch.Tensor

class Model(torch.nn.Module):
    def forward(self, pair):
        pair.row.add_(SHIFT)
        return helper(pair.whole)

def closure(scale):
    return lambda x: x.sin() * scale
"""
name = "<ipython-input-1-abc>"
linecache.cache[name] = (len(CELL), None, CELL.splitlines(True), name)
exec(compile(CELL, name, "exec"))
SHIFT, helper = 2, closure(torch.randn(3))
torch.export.register_dataclass(Pair, serialized_type_name="Pair")
torch._dynamo.config.recompile_limit = 17

@torch._dynamo.register_backend
def mine(graph, _inputs):
    import sys
    assert sys.argv == ["-c"], "it is a fork"
    assert torch._dynamo.config.recompile_limit == 17
    assert len({each.untyped_storage().data_ptr() for each in _inputs}) == len(_inputs) - 1
    return graph

threading.Thread(target=lambda: time.sleep(600), daemon=True).start()
x = torch.randn(2, 3)
compiled = torch.compile(Model(), backend="eager")
result = audit(compiled, (Pair(x, x[0]),), pipelines=["export_nonstrict"], backends=["mine"],
               stop_after=["export_nonstrict:captured"])
for cell in result.report.cells:
    lines = {node.true_frame.text for _, node in cell.stages[0].nodes() if node.kind == "call"}
    print(cell.status.is_bad, sorted(lines), result.report.notes)

library = torch.library.Library("mine", "DEF")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", lambda x: x * 2, "CompositeImplicitAutograd")
result = audit(lambda x: torch.ops.mine.twice(x), (x,), pipelines=["eager"], check=False)
print(result.report.cells[0].status, "or custom ops" in " ".join(repr(result).split()))
'''


def test_a_notebook_with_a_busy_thread_keeps_its_lines_and_settings_and_is_never_forked(tmp_path):
    script = write(tmp_path / "notebook.py", NOTEBOOK)
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    lines = ["pair.row.add_(SHIFT)", "return lambda x: x.sin() * scale"]
    assert ran.stdout.splitlines() == [f"False {lines} ()"] * 2 + ["error True"], ran.stderr
