"""A graph is judged when it is used, however it was handed on and whichever front end looks."""

import copy
import gc
import io
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import weakref
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import aot_export_module, aot_module
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.fx.traceback import annotate, preserve_node_meta
from watching import Net, aten, example, forget, in_own_process

import conformance
from conformance import audit, watch


def keep(graph):
    """Reads what `forget` changes."""
    for node in getattr(graph, "graph", graph).nodes:
        node.meta.get("custom")


def edited(edit, module):
    edit(module)
    return module


def exported(model=None):
    with preserve_node_meta():
        return torch.export.export(model or Net(), (example(),))


def blamed(result):
    return {(finding.check, finding.culprit and finding.culprit.function) for finding in result.new}


class Runner:
    def __init__(self, module):
        self.run = fx.Interpreter(module).run

    def __call__(self, *args):
        return self.run(*args)


def calls(module):
    return lambda *args: module(*args)


def calls_forward(module):
    return lambda *args: module.forward(*args)


def copied(edit, module):
    return edited(edit, copy.deepcopy(module))


def through_aot(**compilers):
    return aot_autograd(**{"fw_compiler": lambda module, _: module, **compilers})


BACKENDS = {
    "in place": lambda edit, module, _: edited(edit, module),
    "in place, behind a closure": lambda edit, module, _: calls(edited(edit, module)),
    "a copy": lambda edit, module, _: copied(edit, module).forward,
    "a copy behind a closure": lambda edit, module, _: calls_forward(copied(edit, module)),
    "a copy behind an object": lambda edit, module, _: Runner(copied(edit, module)),
    "a copy at the first call": lambda edit, module, _: lambda *args: copied(edit, module)(*args),
    "a rebuilt graph": lambda edit, module, _: edited(edit, fx.Transformer(module).transform()),
    "to AOTAutograd": lambda edit, module, args: through_aot()(edited(edit, module), args),
    "a forward compiler": lambda edit, module, args: aot_autograd(
        fw_compiler=lambda half, _: edited(edit, half), bw_compiler=lambda half, _: half
    )(module, args),
    "a backward compiler": lambda edit, module, args: through_aot(
        bw_compiler=lambda half, _: calls(copied(edit, half))
    )(module, args),
}


def audit_backend(backend):
    return audit(lambda: (Net(), (example(),)), backends=[backend], check=False)


def watch_backend(backend):
    torch.compiler.reset()
    with watch(check=False) as watched:
        torch.compile(Net(), backend=backend)(example()).sum().backward()
    return watched


@pytest.mark.parametrize("front_end", [audit_backend, watch_backend])
@pytest.mark.parametrize("way", BACKENDS)
@in_own_process
def test_a_backends_pass_is_the_culprit_however_it_hands_its_graph_on(front_end, way):
    def backend(module, inputs):
        return BACKENDS[way](forget, module, inputs)

    assert blamed(front_end(backend)) == {("annotations", "forget")}


@in_own_process
def test_a_backend_that_changes_nothing_is_green_in_every_way():
    for way in BACKENDS.values():
        assert (watched := watch_backend(partial(way, keep))).ok, watched


def saved(program):
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    return file


def in_program(edit):
    program = exported()
    edit(program.graph)
    return program


def unflattened(edit):
    module = torch.export.unflatten(exported(Tupled(flat=True)))
    edit(module)
    module(example())


def lowered(edit):
    module = make_fx(lambda x: (x.sin(),), tracing_mode="fake")(example())
    for node in module.graph.nodes:
        node.meta["custom"] = {"layer": 0}
    module(example())
    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    compile_fx_inner(edited(edit, module), inputs)


def traced(edit):
    with preserve_node_meta():
        edited(edit, make_fx(Net())(example()))(example())


def joint(edit):
    with preserve_node_meta():
        compiled = aot_module(Net(), lambda half, _: edited(edit, half), lambda half, _: half)
        compiled(example())


def functional(edit):
    with preserve_node_meta(), torch.no_grad():
        module, _ = aot_export_module(Tupled(), (example(),), trace_joint=False)
    edit(module)


class Tupled(Net):
    """With `flat`, it has no submodule, to whose call `unflatten` would move the annotation."""

    def __init__(self, flat=False):
        super().__init__()
        if flat:
            del self.up
            self.up = torch.tanh

    def forward(self, x):
        return (super().forward(x),)


def drafted(edit):
    with preserve_node_meta():
        edit(torch.export.draft_export(Net(), (example(),)).graph)


def compiled(edit):
    torch.compile(edited(edit, exported().module()), backend="eager")(example())


PROGRAMS = {
    "never used": in_program,
    "dropped": lambda edit: (in_program(edit), None, gc.collect())[1],
    "module": lambda edit: edited(edit, exported().module())(example()),
    "a copy": lambda edit: copied(edit, exported().module()).forward(example()),
    "pickled": lambda edit: pickle.dumps(copied(edit, exported().graph_module)),
    "saved": lambda edit: saved(in_program(edit)),
    "loaded": lambda edit: edited(edit, torch.export.load(saved(exported())).module())(example()),
    "decomposed": lambda edit: in_program(edit).run_decompositions(),
    "unflattened": unflattened,
    "compiled": compiled,
    "to Inductor": lambda edit: compile_fx(copied(edit, exported().module(False)), [example()]),
    "compile_fx_inner": lowered,
    "make_fx": traced,
    "aot_module": joint,
    "aot_export_module": functional,
    "draft_export": drafted,
}


@pytest.mark.parametrize("way", PROGRAMS)
@in_own_process
def test_a_programs_pass_is_the_culprit_however_its_graph_is_used(way):
    for edit, culprits in ((keep, set()), (forget, {("annotations", "forget")})):
        with watch(check=False) as watched:
            PROGRAMS[way](edit)
        assert blamed(watched) == culprits and watched.ok == (not culprits), watched


def test_a_pass_and_a_flow_name_the_same_culprit():
    def flow(model, _args):
        yield "exported", (module := exported(model).module())
        yield "edited", copied(forget, module)

    options = {"pipelines": ["export_strict"], "passes": {"captured": [forget]}, "flows": [flow]}
    result = audit(Net(), (example(),), stop_after=["captured"], check=False, **options)
    assert blamed(result) == {("annotations", "forget")} and len(result.new) == 2


@in_own_process
def test_a_pass_that_computes_its_values_midway_is_judged_when_it_is_done():
    with watch():
        module = exported().module(check_guards=False)
        (sine,) = module.graph.find_nodes(op="call_function", target=aten.sin.default)
        meta, sine.meta = sine.meta, {}
        (x,) = module.graph.find_nodes(op="placeholder")
        FakeTensorProp(module, meta["val"].fake_mode).propagate(x.meta["val"])
        sine.meta = meta
        module(example())


def make_steps():
    for backend in ("inductor", "aot_eager", *(partial(way, keep) for way in BACKENDS.values())):
        torch.compiler.reset()
        trained = torch.compile(Net(), backend=backend)
        yield lambda model=trained: model(example()).sum().backward()
    yield partial(edited(keep, exported().module()), example())


@in_own_process
def test_a_step_after_the_first_runs_no_code_of_ours():
    ours, called = str(Path(conformance.__file__).parent), set()
    with watch():
        for step in make_steps():
            step()
            sys.setprofile(lambda frame, _event, _argument: called.add(frame.f_code))
            step()
            sys.setprofile(None)
            # One backend makes a new graph in each step.
            names = {code.co_name for code in called if code.co_filename.startswith(ours)}
            assert not names or "_note_copy" in names, step
            called.clear()


@pytest.mark.parametrize("edit", [keep, forget])
@in_own_process
def test_a_watch_keeps_no_model_alive(edit):
    def use():
        module = edited(edit, exported(model := Net()).module())
        copy.deepcopy(module)(example())
        module(example())
        return weakref.ref(model.up.weight), weakref.ref(module)

    with watch(check=False):
        references = use()
        gc.collect()
        assert [reference() for reference in references] == [None, None]
        assert not any(type(thing) is Net for thing in gc.get_objects())


def end_by(ending, edit):
    program = in_program(edit)
    ending(program)


@pytest.mark.parametrize(
    ("ending", "edit", "kinds"),
    [
        (lambda _: None, keep, set()),
        (lambda _: os._exit(0), forget, {"missing"}),
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), forget, {"unjudged"}),
    ],
)
@in_own_process
def test_a_forked_worker_is_judged_or_left_open(ending, edit, kinds):
    with watch(check=False) as watched:
        worker = multiprocessing.get_context("fork").Process(target=end_by, args=(ending, edit))
        worker.start()
        worker.join()
    assert {finding.kind for finding in watched.new} == kinds and watched.ok == (not kinds)


@in_own_process
def test_a_child_that_escapes_is_not_green():
    with watch(check=False) as watched:
        exported()
        subprocess.run([sys.executable, "-E", "-c", "import torch, time; time.sleep(1)"])
    assert not watched.ok and "time.sleep(1)" in repr(watched)


@in_own_process
def test_an_annotation_around_a_compiled_block_is_lost_in_the_forward():
    def broken(x):
        torch._dynamo.graph_break()
        return x.cos()

    block = torch.compile(lambda x: broken(x.sin()), backend="aot_eager")
    with watch(check=False) as watched:
        with annotate({"pp_stage": 1}):
            result = block(example().requires_grad_())
        result.sum().backward()
    assert {(f.stage, f.kind, f.op) for f in watched.new} == {
        ("captured", "missing", "Tensor.sin"),
        ("captured", "missing", "Tensor.cos"),
    }
    line = broken.__code__.co_firstlineno + 1
    assert "1 graph break, at " in repr(watched) and f"test_uses.py:{line}" in repr(watched)


class Lossy(torch._inductor.custom_graph_pass.CustomGraphPass):
    def __call__(self, graph):
        forget(graph)

    def uuid(self):
        return "lossy"


@in_own_process
def test_the_caches_stay_on_and_hide_no_pass():
    def compile_net():
        torch.compiler.reset()
        with torch.no_grad():
            torch.compile(Net(), options={"post_grad_custom_post_pass": Lossy()})(example())

    for _ in range(2):
        with watch(check=False) as watched:
            compile_net()
            assert torch.compiler.save_cache_artifacts() is not None
        assert blamed(watched) == {("annotations", "__call__")}
    hits = torch._dynamo.utils.counters["aot_autograd"]
    assert not hits["autograd_cache_hit"]
    compile_net()
    assert hits["autograd_cache_hit"] == 1


def test_a_branch_that_did_not_run_is_held_to_what_it_claimed():
    def model(x):
        with annotate({"layer": 0}):
            return torch.cond(x.abs().sum() > 0, lambda x: x.tanh(), lambda x: x.cos(), (x,))

    def forget_in_branches(module):
        for branch in module.children():
            forget(branch)

    options = {"pipelines": ["export_strict"], "check": False}
    assert audit(model, (example(),), **options).ok
    result = audit(model, (example(),), passes={"captured": [forget_in_branches]}, **options)
    assert [(finding.check, finding.op) for finding in result.new] == [
        ("annotations", "aten.cos.default")
    ]


class ReturnsRow(torch.nn.Module):
    def forward(self, x):
        x.mul_(2)
        return x[0]


@in_own_process
def test_a_view_that_is_rebuilt_to_be_returned_is_put_down_to_its_own_line():
    with watch(check=False) as watched:
        torch.export.export(ReturnsRow(), (torch.randn(3, 3),)).run_decompositions()
    findings = [finding for cell in watched.report.cells for finding in cell.findings]
    assert {finding.source for finding in findings} == {"return x[0]"}
    assert watched.ok


def replace_sine(module):
    (old,) = (node for node in module.graph.nodes if "sin" in node.name)
    with module.graph.inserting_before(old):
        new = module.graph.call_function(torch.sin, old.args)
    old.replace_all_uses_with(new)
    module.graph.erase_node(old)
    module.recompile()


@in_own_process
def test_what_a_tracer_cannot_give_the_child_of_a_bare_node_is_the_passs_fault():
    def backend(module, inputs):
        replace_sine(module)
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    found = blamed(watch_backend(backend))
    assert ("provenance", "replace_sine") in found
    assert {culprit for _, culprit in found} == {"replace_sine"}
