"""The smallest calls of torch's API that pass through each function that we hook."""

import io
import pickle
from functools import cache
from typing import Any

import torch
from torch import fx


class _Sine(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.sin(x)


def _example() -> torch.Tensor:
    return torch.zeros(1, device="cpu")


def make_graph() -> fx.Graph:
    graph = fx.Graph()
    graph.output((graph.call_function(torch.ops.aten.sin.default, (graph.placeholder("x"),)),))
    return graph


def make_module() -> fx.GraphModule:
    return fx.GraphModule({}, make_graph())


def pickle_module() -> None:
    pickle.dumps(make_module())


def copy_graph() -> None:
    fx.Graph().graph_copy(make_graph(), {})


def bypass() -> fx.Graph:
    graph = make_graph()
    x, sine, _ = graph.nodes
    sine.replace_all_uses_with(x)
    return graph


def erase_dead_code() -> None:
    bypass().eliminate_dead_code()


def interpret() -> None:
    fx.Interpreter(torch.nn.Module(), graph=make_graph()).run(_example())


def trace() -> None:
    fx.symbolic_trace(_Sine())


def trace_ops() -> None:
    from torch.fx.experimental.proxy_tensor import make_fx

    make_fx(_Sine())(_example())


def make_source() -> None:
    torch.fx.traceback.NodeSource(None)


def make_checkpoint_contexts() -> None:
    from torch.utils.checkpoint import create_selective_checkpoint_contexts

    create_selective_checkpoint_contexts([])


def differentiate() -> None:
    x = _example().requires_grad_()
    torch.autograd.grad(x.sin(), x)


def apply_pass() -> None:
    from torch.fx.passes.graph_transform_observer import GraphTransformObserver

    GraphTransformObserver(make_module(), "nothing").apply_graph_pass(lambda _graph: None)


def replace_pattern() -> None:
    fx.replace_pattern(make_module(), _Sine(), _Sine())


def replace_match() -> None:
    from torch._inductor.pattern_matcher import Arg, CallFunction

    x, sine, _ = make_graph().nodes
    CallFunction(sine.target, Arg()).match(sine).replace_with_graph(make_graph(), [x])


def apply_pattern() -> None:
    from torch._inductor import pattern_matcher

    patterns = pattern_matcher.PatternMatcherPass()
    sine = pattern_matcher.CallFunction(torch.ops.aten.sin.default, pattern_matcher.Arg())
    pattern_matcher.register_graph_pattern(sine, pass_dict=patterns)(lambda _match, _x: None)
    patterns.apply(fx.GraphModule({}, make_graph()))


def give_up() -> None:
    from torch._dynamo.exc import Unsupported

    Unsupported("no reason")


def compile_function() -> None:
    torch.compile(lambda x: x.sin(), backend="eager")(_example())


def export() -> Any:
    return torch.export.export(_Sine(), (_example(),))


_program = cache(export)


def decompose() -> None:
    _program().run_decompositions()


def unlift() -> None:
    _program().module()


def unflatten() -> None:
    torch.export.unflatten(_program())


def save_and_load() -> None:
    saved = io.BytesIO()
    torch.export.save(_program(), saved)
    saved.seek(0)
    torch.export.load(saved)


def call_aot_autograd() -> None:
    from torch._dynamo.backends.common import aot_autograd

    aot_autograd(fw_compiler=lambda module, _inputs: module)(make_module(), [_example()])


def call_inductor() -> None:
    from torch._inductor.compile_fx import compile_fx

    compile_fx(make_module(), [_example()])


def lower(function: Any = torch.sin) -> None:
    from torch._inductor.compile_fx import compile_fx_inner
    from torch.fx.experimental.proxy_tensor import make_fx

    example = torch.zeros(32, 32, device="cpu")
    module = make_fx(lambda x: (function(x),), tracing_mode="fake")(example)
    x, *_ = module.graph.nodes
    with torch._inductor.config.patch(fx_graph_cache=False):
        compile_fx_inner(module, [x.meta["val"]])


def lower_fused() -> None:
    lower(lambda x: x.sin().cos())


def lower_extern() -> None:
    lower(lambda x: x.mm(x))
