"""Models that call collectives themselves. One rank is always late, so an early read shows."""

import time

import pytest
import torch
import torch.distributed as dist
from support import run_case
from torch.distributed import _functional_collectives as functional
from torch.distributed.tensor import DTensor, Partial, Replicate

from conformance import Case, Mesh
from conformance.data.results import Status


@torch.library.custom_op("collectives_test::late_sum", mutates_args=())
def late_sum(x: torch.Tensor) -> torch.Tensor:
    time.sleep(0.05 * dist.get_rank())
    return x.sum(1)


late_sum.register_fake(lambda x: x.sum(1))


def returned_unused(part, mesh):
    return functional.all_reduce(part, "sum", mesh)


def used_on_a_later_line(part, mesh):
    whole = functional.all_reduce(part, "sum", mesh)
    return whole.cos()


def in_place(part, mesh):
    dist.all_reduce(part)
    return part.cos()


def redistributed(part, mesh):
    spread = DTensor.from_local(part, mesh, [Partial()], run_check=False)
    return spread.redistribute(mesh, [Replicate()], async_op=True)


class RowSums(torch.nn.Module):
    def __init__(self, reduce, mesh):
        super().__init__()
        self.reduce, self.mesh = reduce, mesh

    def forward(self, columns):
        part = late_sum(columns)
        return self.reduce(part, self.mesh)


def row_sums(reduce, **more):
    return Case(
        model=lambda mesh: RowSums(reduce, mesh),
        inputs=lambda mesh: (torch.randn(3, 4).chunk(mesh.size(), 1)[dist.get_rank()].clone(),),
        mesh=Mesh({"tp": 2}, ranks="real"),
        **more,
    )


@pytest.mark.parametrize("reduce", [returned_unused, used_on_a_later_line, in_place, redistributed])
@pytest.mark.parametrize("pipeline", ["eager", "dynamo"])
def test_a_result_is_read_only_once_every_rank_has_sent_its_part(reduce, pipeline):
    cell = run_case(row_sums(reduce), pipeline)
    assert not cell.status.is_bad and cell.reason is None
    assert {finding.known for finding in cell.findings} <= {"wait-value-is-no-alias"}
    if pipeline != "eager":  # the collective is in the graph, and did not break it
        assert "all_reduce(" in cell.snapshot or "redistribute(" in cell.snapshot


def gathered(part, mesh):
    spread = DTensor.from_local(part, mesh, [Partial()], run_check=False)
    return spread.full_tensor().cos()


def test_ops_inside_a_dtensor_method_have_that_method_as_their_source():
    cell = run_case(row_sums(gathered), "aot_joint")
    assert cell.status is Status.KNOWN
    assert {finding.known for finding in cell.findings} == {"wait-value-is-no-alias"}
    assert "source full_tensor" in cell.snapshot


def claiming_to_be_a_wait(module):
    for node in module.graph.nodes:
        if "all_reduce" in str(node.target):
            node.meta["source_fn_stack"] = [("wait", torch.ops._c10d_functional.wait_tensor)]


def test_only_the_wait_may_name_the_wait_as_its_source():
    case = row_sums(in_place, passes={"captured": [claiming_to_be_a_wait]})
    (finding,) = run_case(case, "dynamo").unexplained
    assert (finding.check, finding.op) == ("source_fn", "_c10d_functional.all_reduce")
    assert (finding.expected, finding.actual) == ("all_reduce", "wait_tensor")
