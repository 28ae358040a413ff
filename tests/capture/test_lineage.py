"""Observing changes nothing that torch compiles, and names who made a node."""

import re
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from support import run_case
from torch._inductor import config
from torch._inductor.utils import run_and_get_code
from torch.fx.traceback import annotate, preserve_node_meta

from conformance import Case
from conformance.capture.lineage.observer import observing
from conformance.capture.metadata import read_node
from conformance.data.options import Limits
from conformance.data.results import REPORT_FORMAT, Report
from conformance.report.summary import format_summary
from conformance.run.cell import current_environment
from conformance.run.isolation import run_isolated


class Mixed(torch.nn.Module):
    """It has a fusion, a write through a view, and a backward."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(3, 3))

    def forward(self, x):
        with annotate({"stage": 0}):
            y = x @ self.weight + x
        y[0].mul_(2)
        return (y / 2).softmax(-1)


def exported():
    with preserve_node_meta():
        program = torch.export.export(Mixed(), (torch.ones(4, 3),), strict=True)
    modules = program.graph_module, program.run_decompositions().graph_module
    nodes = [(read_node(n, m, "torch_fn"), sorted(n.meta)) for m in modules for n in m.graph.nodes]
    for node, _ in nodes:
        node.meta.pop("fake_modes", None)  # their addresses
    return nodes


def generated():
    with config.patch(force_disable_caches=True, compile_threads=1):
        _, codes = run_and_get_code(
            lambda: torch.compile(Mixed())(torch.ones(4, 3)).sum().backward()
        )
    return [re.sub(r"/tmp/\S+", "", code) for code in codes]


def made(make, context):
    torch._dynamo.reset()
    with context():
        return make()


@pytest.mark.parametrize("make", [exported, generated])
def test_torch_makes_the_same_with_and_without_the_observer(make):
    plain, observed = (
        run_isolated(partial(made, make, context), Limits()) for context in (nullcontext, observing)
    )
    assert len(plain.value or ()) >= 2, plain.output
    assert observed.value == plain.value


def test_a_finding_names_the_function_of_torch_and_its_line():
    def model(x):
        x.mul_(2)
        return x + 1

    cell = run_case(Case(lambda: model, lambda: (torch.ones(3),)), "aot_joint", defects=())
    (culprit,) = {each.culprit for each in cell.findings}
    assert (
        culprit.name
        == "torch/_functorch/_aot_autograd/graph_capture_wrappers.py:apply_in_graph_mutations"
    )
    assert culprit.line > 0


def test_a_pre_grad_pass_of_inductor_is_named():
    def forget(graph):
        for node in graph.nodes:
            node.meta.pop("custom", None)

    settings = {"inductor.pre_grad_custom_pass": forget}
    case = Case(Mixed, lambda: (torch.ones(4, 3),), config=settings, stop_after=["post_grad"])
    found = run_case(case, "inductor").unexplained
    assert {(each.check, each.inductor_pass, each.culprit.function) for each in found} == {
        ("annotations", "pre_grad_custom_pass", "forget")
    }


def test_a_cell_says_how_many_ops_escaped_capture():
    @torch.compiler.disable
    def hidden(x):
        return x.sin().cos().exp()

    case = Case(lambda: lambda x: hidden(x + 1), lambda: (torch.ones(3),))
    cell = run_case(case, "dynamo")
    assert (cell.eager_ops, cell.captured_ops) == (4, 1)
    report = Report(REPORT_FORMAT, current_environment("cpu"), (cell,))
    assert "case [dynamo] hold 1 of the 4 eager ops" in format_summary(report)


def test_the_test_of_a_cond_is_no_op_that_escaped():
    def model(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    cell = run_case(Case(lambda: model, lambda: (torch.ones(3),)), "dynamo")
    assert (cell.eager_ops, cell.captured_ops) == (3, 3)
