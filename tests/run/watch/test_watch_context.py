"""`with watch():`, around compilations of item kind. Each test runs in a process of its own."""

import threading
from unittest import mock

import pytest
import torch
from support import DEVICE
from torch import fx, nn
from watching import Net, example, forget, in_own_process

from conformance import AuditError, watch
from conformance.capture.lineage.observer import Observer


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
    return {(item.stage, item.check, item.op, item.culprit.function) for item in watched.new}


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
    assert watched.ok and not any("my_own_key" in item for item in watched.report.notes)


@in_own_process
def test_each_recompilation_in_each_thread_has_a_cell_and_no_hook_stays_on_a_step():
    compiled = torch.compile(Net(), backend="aot_eager", dynamic=False)

    def step(rows):
        compiled(torch.randn(rows, 4, device=DEVICE)).sum().backward()

    unhooked = torch.autograd._engine_run_backward
    with watch() as watched:
        threads = [threading.Thread(target=step, args=[rows]) for rows in (2, 3, 5)]
        for item in threads:
            item.start()
        for item in threads:
            item.join()
        assert torch.autograd._engine_run_backward is unhooked
    assert len({cell.case for cell in watched.report.cells}) == 3
    for cell in watched.report.cells:
        assert [graph.role for graph in cell.stages[-1].graphs] == ["forward", "backward"]


@in_own_process
def test_an_exported_program_is_followed_through_the_users_edits_and_its_decomposition():
    with watch(check=False) as watched, fx.traceback.preserve_node_meta():
        program = torch.export.export(Net(), (example(),))
        forget(program.graph)
        program.run_decompositions()
    assert culprits(watched) == {("used", "annotations", "aten.sin.default", "forget")}
    assert "decomposed" in [stage.name for stage in watched.report.cells[0].stages]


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
    assert [cell.status for cell in watched.report.cells][-1:] == ["error"]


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
    assert {item.kind for item in watched.known if item.check == "stack_trace"} == {"missing"}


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
    backward = {item.known for item in watched.known if "backward" in item.traits}
    assert backward == {"in-place-op-unpairs-backward"}
