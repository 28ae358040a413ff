"""Cells on two real gloo ranks."""

import ipaddress
import os
import signal
import time
from functools import partial

import psutil
import pytest
import torch
import torch.distributed as dist
from msgspec.structs import replace
from support import run_case
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from conformance import Case, Mesh
from conformance.data.errors import InputError
from conformance.data.options import Limits
from conformance.data.results import Cell, Finding, Status
from conformance.run.cell import CellRequest, current_environment, run_cell
from conformance.run.ranks import group
from conformance.run.ranks.comparison import combine
from conformance.run.runner import Runner


class MLP(torch.nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.up, self.down = torch.nn.Linear(4, 8), torch.nn.Linear(8, 4)
        self.activation = activation

    def forward(self, x):
        return self.down(self.activation(self.up(x)))


def sharded(activation=torch.relu, on_rank=lambda rank: None):
    """Its reference is the plain module, with no DTensor in it."""

    def model(mesh):
        if mesh.size() == 1:
            return MLP(activation)
        on_rank(dist.get_rank())
        plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
        return parallelize_module(MLP(activation), mesh, plan)

    return Case(model, lambda mesh: (torch.randn(3, 4),), mesh=Mesh({"tp": 2}, ranks="real"))


def signing_in(folder, then=lambda rank: None):
    """Each rank leaves a file named after its process, with the addresses of its sockets."""

    def on_rank(rank):
        addresses = (socket.laddr.ip for socket in psutil.Process().net_connections("inet"))
        (folder / str(os.getpid())).write_text(" ".join(addresses))
        dist.barrier()
        then(rank)

    return on_rank


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_both_ranks_ended(folder):
    pids = [int(path.name) for path in folder.iterdir()]
    assert len(pids) == 2
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_two_ranks_on_loopback_compute_the_plain_model(tmp_path):
    cell = run_case(sharded(on_rank=signing_in(tmp_path)), "dynamo")
    assert (cell.status, cell.reason, cell.findings) == (Status.PASSED, None, ())
    assert "redistribute" in cell.snapshot
    addresses = [address for path in tmp_path.iterdir() for address in path.read_text().split()]
    assert addresses
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses)
    assert_both_ranks_ended(tmp_path)


def test_a_softmax_over_sharded_features_differs_from_the_unsharded_model():
    cell = run_case(sharded(lambda x: x.softmax(-1)), "eager")
    assert cell.status is Status.FAILED
    assert {(finding.check, finding.kind) for finding in cell.findings} == {
        ("outputs", "wrong"),
        ("gradients", "wrong"),
    }
    assert all("against the unsharded model" in finding.message for finding in cell.findings)


def test_an_annotation_that_depends_on_the_rank_is_found_at_the_first_stage():
    annotation = {}

    def annotated(x):
        with torch.fx.traceback.annotate({"rank": annotation.get("rank")}):
            return x.relu()

    cell = run_case(sharded(annotated, lambda rank: annotation.update(rank=rank)), "aot_joint")
    (finding,) = (finding for finding in cell.findings if finding.kind == "differs")
    assert (finding.check, finding.stage) == ("annotations", "captured")
    assert (finding.expected, finding.actual) == ("annotated {rank: 0}", "annotated {rank: 1}")
    assert (finding.source, cell.status) == ("return x.relu()", Status.FAILED)


def test_an_op_that_only_one_rank_captures_is_found():
    rank = []
    case = sharded(lambda x: x.relu().clone() if 1 in rank else x.relu(), rank.append)
    (finding,) = run_case(case, "dynamo").findings
    assert (finding.check, finding.kind) == ("capture", "differs")
    assert "clone" in finding.actual


def test_a_finding_counts_once_whichever_ranks_have_it():
    shared, own = Finding("outputs", "wrong", actual=1.0), Finding("stack_trace", "missing")
    first = Cell("case", "dynamo", Status.PASSED, (shared,))
    second = replace(first, findings=(replace(shared, actual=2.0), own))
    assert combine([first, second]).findings == (shared, replace(own, message="on rank 1"))


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: os._exit(3), "rank 1 of 2 exited with status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "rank 1 of 2 crashed with SIGKILL"),
        (lambda: 1 / 0, "on rank 1 of 2: `model` raised ZeroDivisionError"),
    ],
    ids=["exits", "killed", "raises"],
)
def test_a_rank_that_dies_is_an_error_and_leaves_no_process(tmp_path, fault, reason):
    cell = run_case(sharded(on_rank=signing_in(tmp_path, lambda r: r == 1 and fault())), "eager")
    assert cell.status is Status.ERROR
    assert reason in cell.reason
    assert_both_ranks_ended(tmp_path)


def test_ranks_end_with_a_cell_that_is_killed(tmp_path):
    def kill_the_cell(rank):
        if rank == 0:
            os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(600)

    cell = run_case(sharded(on_rank=signing_in(tmp_path, kill_the_cell)), "eager")
    assert cell.status is Status.ERROR
    assert "SIGKILL" in cell.reason
    assert_both_ranks_ended(tmp_path)


def test_a_rank_left_waiting_by_the_others_is_named(monkeypatch):
    monkeypatch.setattr(group, "_PATIENCE_SECONDS", 0.2)
    with pytest.raises(InputError, match="rank 1 of 2 hung after rank 0 had finished"):
        group.run_ranks(lambda rank: time.sleep(600 * rank.index), 2, "cpu")


def test_more_ranks_than_gpus_is_unsupported_by_name():
    case = Case(lambda mesh: None, lambda mesh: (), mesh=Mesh({"tp": 1024}, ranks="real"))
    request = CellRequest("case", "eager", current_environment("cuda"))
    cell = Runner("cpu", Limits()).run_work(partial(run_cell, lambda: case, request), request)
    assert (cell.status, cell.reason) == (Status.UNSUPPORTED, "needs NCCL and 1024 GPUs")


def test_ranks_that_cannot_fork_are_fresh_interpreters(monkeypatch):
    monkeypatch.setattr(group, "start_method", lambda device: "fresh")
    assert group.run_ranks(str, 2, "cpu") == ["rank 0 of 2", "rank 1 of 2"]
