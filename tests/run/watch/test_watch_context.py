"""`with watch():`, around compilations of each kind. Each test runs in a process of its own."""

import functools
import gc
import threading
from unittest import mock

import pytest
import torch
from support import DEVICE
from torch import fx, nn
from torch.fx.traceback import annotate

from conformance import AuditError, watch
from conformance.capture.lineage.descent import Descent
from conformance.capture.lineage.observer import Observer
from conformance.data.options import Limits
from conformance.run.runner import Runner

aten = torch.ops.aten


def in_own_process(test):
    """A backward starts autograd's threads, after which pytest's process could not fork."""

    @functools.wraps(test)
    def run(**arguments):
        work = functools.partial(_call, test, arguments)
        outcome = Runner(DEVICE, Limits()).start(work).result()
        assert outcome.value, f"{outcome.failure}\n{outcome.output}"

    return run


def _call(test, arguments):
    test(**arguments)
    return True


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 4, bias=False, device=DEVICE)

    def forward(self, x):
        with annotate({"layer": 0}):
            return self.up(x).sin() / 4


def example():
    return torch.randn(2, 4, device=DEVICE)


def forget(graph):
    for node in getattr(graph, "graph", graph).nodes:
        if node.target in ("sin", aten.sin.default, aten.cos.default):
            node.meta["custom"] = {}


def tag(graph):
    for node in graph.nodes:
        node.meta["custom"] = {**node.meta.get("custom", {}), "shard": 1}
        node.meta["my_own_key"] = 1


def editing_backend(module, inputs):
    forget(module)
    return module.forward


def engine(module, inputs):
    from torch._inductor.compile_fx import compile_fx

    return compile_fx(module, inputs, config_patches={"post_grad_custom_pre_pass": forget})


def culprits(watched):
    return {(each.stage, each.check, each.op, each.culprit.function) for each in watched.new}


@pytest.mark.parametrize(
    ("settings", "stage", "ops"),
    [
        ({"backend": editing_backend}, "returned", ["Tensor.sin"]),
        ({"backend": engine}, "post_grad", ["aten.sin.default", "aten.cos.default"]),
        (
            {"options": {"joint_custom_post_pass": forget, "fx_graph_cache": True}},
            "post_grad",
            ["aten.sin.default", "aten.cos.default"],
        ),
    ],
)
@in_own_process
def test_a_pass_is_the_culprit_however_it_is_installed(settings, stage, ops):
    with watch(check=False) as watched:
        torch.compile(Net(), **settings)(example()).sum().backward()
    assert culprits(watched) == {(stage, "annotations", op, "forget") for op in ops}


@in_own_process
def test_a_pass_may_add_tags_and_keys_and_the_code_is_that_of_an_unwatched_run():
    from torch._inductor.utils import run_and_get_code

    def code():
        torch.compiler.reset()
        compiled = torch.compile(Net(), options={"post_grad_custom_post_pass": tag})
        (text,) = run_and_get_code(torch.no_grad()(compiled), example())[1]
        return text.partition("\n")[2]  # the first line counts the compilations

    expected = code()
    with watch() as watched:
        assert code() == expected
    assert watched.ok and not any("my_own_key" in each for each in watched.report.notes)


@in_own_process
def test_each_recompilation_in_each_thread_has_a_cell_and_no_hook_stays_on_a_step():
    compiled = torch.compile(Net(), backend="aot_eager", dynamic=False)

    def step(rows):
        compiled(torch.randn(rows, 4, device=DEVICE)).sum().backward()

    unhooked = torch.autograd._engine_run_backward, fx.Graph.create_node
    with watch() as watched:
        threads = [threading.Thread(target=step, args=[rows]) for rows in (2, 3, 5)]
        for each in threads:
            each.start()
        for each in threads:
            each.join()
        assert (torch.autograd._engine_run_backward, fx.Graph.create_node) == unhooked
        gc.collect()
        held = [each for each in gc.get_objects() if type(each) is Descent and each.graphs()]
    assert not held
    assert len({cell.case for cell in watched.report.cells}) == 3
    for cell in watched.report.cells:
        assert [graph.role for graph in cell.stages[-1].graphs] == ["forward", "backward"]


@in_own_process
def test_an_exported_program_is_followed_through_the_users_edits_and_its_decomposition():
    with watch(check=False) as watched, fx.traceback.preserve_node_meta():
        program = torch.export.export(Net(), (example(),))
        forget(program.graph)
        program.run_decompositions()
    assert culprits(watched) == {("afterwards", "annotations", "aten.sin.default", "forget")}
    assert "decomposed" in [stage.name for stage in watched.report.cells[1].stages]


@pytest.mark.skipif(DEVICE != "cpu", reason="AOTInductor needs the CUDA toolkit")
@in_own_process
def test_aot_inductor_is_watched(tmp_path):
    with fx.traceback.preserve_node_meta():
        program = torch.export.export(Net(), (example(),))
    options = {"post_grad_custom_post_pass": forget, "trace.provenance_tracking_level": 1}
    options["aot_inductor.package_cpp_only"] = True
    with watch(check=False) as watched:
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(tmp_path / "a.pt2"), inductor_configs=options
        )
    (cell,) = watched.report.cells
    assert (cell.pipeline, cell.stages[-1].name) == ("aot_inductor", "kernels")
    assert culprits(watched) == {("post_grad", "annotations", "aten.sin.default", "forget")}


@pytest.mark.parametrize("broken", ["_note_copy", "_source"])
@in_own_process
def test_a_fault_of_ours_is_reported_at_the_end_and_the_program_goes_on(broken):
    model, x = Net(), example()
    with (
        mock.patch.object(Observer, broken, side_effect=KeyError("ours")),
        pytest.raises(AuditError, match="fx-conformance failed"),
        watch() as watched,
    ):
        result = torch.compile(model, backend="aot_eager")(x)
        result.sum().backward()
    assert torch.equal(result, model(x)) and model.up.weight.grad is not None
    assert [cell.status for cell in watched.report.cells] == ["error"]


@in_own_process
def test_the_blocks_own_error_comes_first_and_an_empty_watch_is_not_green():
    with pytest.raises(ZeroDivisionError), watch() as watched:
        raise ZeroDivisionError
    assert not watched.ok
    with pytest.raises(AuditError, match="compiled nothing"), watch():
        pass


@in_own_process
def test_a_node_with_only_the_lines_of_an_uncompiled_caller_has_lost_its_own():
    class Block(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x)

    class Caller(nn.Module):
        def forward(self, x):
            return block(x)

    block = torch.compile(Block(4, device=DEVICE))
    with torch._inductor.config.patch({"trace.provenance_tracking_level": 1}), watch() as watched:
        Caller()(torch.randn(3, 4, device=DEVICE))
    assert {each.kind for each in watched.known if each.check == "stack_trace"} == {"missing"}


@in_own_process
def test_a_write_before_any_view_is_no_write_through_a_view():
    class Normalises(nn.Module):
        def forward(self, x):
            y = x.sin()
            y /= y.sum()
            return y.view(-1).cos()

    x = torch.rand(2, 3, device=DEVICE, requires_grad=True)
    with watch() as watched:
        torch.compile(Normalises(), backend="aot_eager")(x).sum().backward()
    backward = {each.known for each in watched.known if "backward" in each.traits}
    assert backward == {"in-place-op-unpairs-backward"}
