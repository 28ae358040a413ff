"""Passes that return a new module, change its weights, nest its graph, or raise."""

import inspect

import pytest
from support import run_case
from toolchain import blamed, inputs, net, swap
from torch.fx.experimental.optimization import fuse
from torch.fx.passes.dialect.common.cse_pass import CSEPass
from torch.fx.passes.infra.pass_manager import PassManager
from torch.fx.passes.split_module import split_module

from conformance import Case


def folded(module):
    return fuse(module, inplace=True, no_trace=True)


def halves(module):
    order = {node: index for index, node in enumerate(module.graph.nodes)}
    return split_module(
        module, None, lambda n: 3 * order[n] // len(order), keep_original_order=True
    )


PASSES = [
    ("export_strict", CSEPass()),
    ("export_strict", PassManager([CSEPass()])),
    ("symbolic", folded),
    ("dynamo", halves),
]


def run_pass(pipeline, fn):
    return run_case(Case(net, inputs, pipelines=[pipeline], passes={"captured": [fn]}), pipeline)


@pytest.mark.parametrize(("pipeline", "fn"), PASSES)
def test_a_healthy_pass_passes(pipeline, fn):
    cell = run_pass(pipeline, fn)
    assert blamed(cell) == set()
    assert cell.coverage[1].tied >= 8 and not cell.coverage[1].unjudged


@pytest.mark.parametrize(("pipeline", "fn"), PASSES)
def test_the_same_pass_damaged_is_blamed(pipeline, fn):
    def damaged(module):
        return swap(fn(module), "stack_trace")

    assert blamed(run_pass(pipeline, damaged)) == {("pass:damaged", "stack_trace", "damaged")}


def test_a_wrong_fold_has_wrong_outputs():
    def misfolded(module):
        module = folded(module)
        module.conv.bias.data += 1
        return module

    assert blamed(run_pass("symbolic", misfolded)) == {("pass:misfolded", "outputs", "misfolded")}


def raising(module):
    return module.graph.erase_node(next(iter(module.graph.nodes)))


@pytest.mark.parametrize("pipeline", ["dynamo", "export_strict"])
@pytest.mark.parametrize("fn", [raising, PassManager([raising])], ids=["plain", "managed"])
def test_a_pass_that_raises_has_its_line(pipeline, fn):
    (finding,) = run_pass(pipeline, fn).unexplained
    line = inspect.getsourcelines(raising)[1] + 1
    assert (finding.file, finding.line, finding.culprit.line) == (__file__, line, line)
