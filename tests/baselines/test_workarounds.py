"""Each workaround of a shipped entry, followed in the cell that pins the entry, ends the defect."""

import re
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.fx.traceback import annotate

from conformance.baselines.suite import Suite, shipped_cases
from conformance.data.options import Limits
from conformance.report.problems import describe_failure
from conformance.run.cell import CellRequest, current_environment, run_cell
from conformance.run.loading import load_case
from conformance.run.runner import Runner

SUITE = Suite(shipped_cases())
ENTRIES = {defect.slug: defect for defect in SUITE.own_defects() if defect.workaround}


def with_forward(forward):
    """A change to a case: its model keeps its state, and runs this function."""

    def change(case):
        def model():
            original = case.model()
            original.__class__ = type("Changed", (type(original),), {"forward": forward})
            return original

        return replace(case, model=model)

    return change


def return_new_row(self, x):
    with annotate({"pp_stage": 1}):
        return x[0] * 2


def activate_out_of_place(self, x):
    return torch.nn.functional.silu(x + 1, inplace=False)


def clone_row(self, table, tail):
    table.mul_(2)
    return tail[0].clone()


def clone_top_rows(self, x):
    y = x + 1
    y.relu_()
    return y[:2].clone()


def assign_buffer(self, x):
    scale = self.scale * 2
    self.scale = scale
    return x * scale


def multiply(self, x, jitter):
    return x * jitter


def pass_number_in(case):
    return replace(with_forward(multiply)(case), inputs=lambda: (*case.inputs(), torch.rand(())))


def return_tuple(self, x):
    return tuple(x.topk(2))


def attend_then_reshape(self, x):
    heads = x.transpose(1, 2)
    mixed = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)
    return mixed.transpose(1, 2).reshape(-1, 8)


def break_between_regions(self, x):
    with annotate({"pp_stage": 0}):
        y = x.sin()
    torch._dynamo.graph_break()
    with annotate({"pp_stage": 0}):
        return y.tanh()


def rename_argument(self, x):
    return x.tanh()


def export_with_two_tensors(probe):
    class Difference(torch.nn.Module):
        def forward(self, x, y):
            return x - y

    def run():
        module = torch.export.export(Difference(), (torch.zeros(1), torch.zeros(1))).module()
        return module(torch.tensor([10.0]), torch.tensor([3.0])).tolist()

    return replace(probe, run=run, expected=[7.0])


def pickle_every_key(case):
    from torch.fx._graph_pickler import GraphPickler, Options
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    def pickle(model, args):
        module = torch.export.export(model, args).graph_module
        yield "exported", module
        options = Options(ops_filter=None, node_metadata_key_filter=None)
        mode = torch._subclasses.FakeTensorMode(shape_env=ShapeEnv())
        loaded = GraphPickler.loads(GraphPickler.dumps(module, options), mode)
        loaded.recompile()
        yield "unpickled", loaded

    return replace(case, flows=[pickle])


def partition_after_strict_export(_probe):
    return load_case(SUITE.root / "sources/partitions_strict.py", "cpu")


# A setting and export's mode are read from the workaround's own text.
CHANGES = {
    "copy-loses-metadata": with_forward(return_new_row),
    "in-place-op-unpairs-backward": with_forward(activate_out_of_place),
    "aliased-inputs-wrong-output": with_forward(clone_row),
    "aliased-inputs-wrong-shape": with_forward(clone_row),
    "returned-view-loses-metadata": with_forward(clone_top_rows),
    "backward-recomputes-from-overwritten-input": with_forward(assign_buffer),
    "python-random-has-wrong-dtype": pass_number_in,
    "python-random-is-baked-into-joint": pass_number_in,
    "named-results-save-raises": with_forward(return_tuple),
    "attention-decomposition-changes-layout": with_forward(attend_then_reshape),
    "graph-break-in-region-skips-frame": with_forward(break_between_regions),
    "copied-signature-names-no-node": with_forward(rename_argument),
    "export-merges-identical-inputs": export_with_two_tensors,
    "pickler-drops-module-stacks": pickle_every_key,
    "nonstrict-partitions-merge-calls": partition_after_strict_export,
}
PIPELINES = {
    "Export with strict=True.": "export_strict",
    "Export with strict=False.": "export_nonstrict",
}
SETTING = re.compile(r"Set torch\._(\w+)\.config\.(\w+) = (True|False)")


def follow(defect, pipeline):
    """The entry's case, changed as the workaround says. Its expectations were about the old one."""
    case = load_case(SUITE.root / f"{defect.case}.py", "cpu")
    if defect.pipeline != "probe":
        case = replace(case, expect=[])
    if defect.slug in CHANGES:
        return CHANGES[defect.slug](case)
    if setting := SETTING.match(defect.workaround):
        config = {**case.config, f"{setting[1]}.{setting[2]}": setting[3] == "True"}
        return replace(case, config=config)
    assert pipeline != defect.pipeline, "no test follows this workaround"
    return replace(case, pipelines=[pipeline])


@pytest.mark.parametrize("slug", ENTRIES)
def test_a_workaround_ends_its_defect(slug):
    defect, environment = ENTRIES[slug], current_environment("cpu")
    if not defect.must_show(environment.torch, "cpu"):
        pytest.skip("this torch does not have the defect")
    pipeline = defect.pipeline
    if slug not in CHANGES:
        pipeline = PIPELINES.get(defect.workaround, pipeline)
    others = tuple(entry for entry in SUITE.defects() if entry.slug != slug)
    request = CellRequest(defect.case, pipeline, environment, others)
    work = partial(run_cell, partial(follow, defect, pipeline), request)
    cell = Runner("cpu", Limits()).run_work(work, request, worth_warming=True)
    assert cell.status in ("passed", "known"), describe_failure(cell)
    harmful = {entry.slug for entry in others if entry.harm == "wrong-results"}
    assert not harmful & {finding.known for finding in cell.findings}


def test_no_change_outlives_its_workaround():
    assert CHANGES.keys() <= ENTRIES.keys()
