"""The names of torch's that we hook or that some releases lack, and what each is needed for."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from packaging.version import Version

from conformance.basics.errors import HarnessError
from conformance.torch_internals import triggers


@dataclass(frozen=True)
class Name:
    path: str
    purpose: str
    since: str = "2.9"  # the first release that has it
    trigger: Callable[[], object] | None = None  # for one that we hook: makes torch call it


_TABLE = (
    Name("torch.fx.traceback.annotate", "annotating a region", "2.10"),
    Name("torch.fx.traceback.annotate_fn", "annotating a function", "2.10"),
    Name("torch.fx.traceback.get_current_replay_node", "following a rebuilt view", "2.10"),
    Name("torch.fx.traceback._mark_autograd_backward", "judging `autograd_backward`", "2.12"),
    Name(
        "torch._dynamo.functional_export.dynamo_graph_capture_for_export",
        "capturing a model for its joint graph",
        "2.10",
    ),
    Name("torch._dynamo.variables.streams.StreamContextVariable", "tracing side streams", "2.10"),
    Name("torch.fx.passes.regional_inductor", "compiling annotated regions", "2.10"),
    Name("torch._dynamo.config.side_effect_replay_policy", "export's side effects", "2.10"),
    Name("torch._export.config.detect_non_strict_fake_tensor_leaks", "export's leaks", "2.10"),
    Name("torch.fx.Graph.create_node", "seeing nodes being made", trigger=triggers.make_graph),
    Name(
        "torch.fx.proxy.TracerBase.create_node",
        "seeing export's annotations",
        trigger=triggers.trace,
    ),
    Name("torch.fx.Graph.node_copy", "following a copied node", trigger=triggers.copy_graph),
    Name(
        "torch.fx.Graph.erase_node", "following a replaced node", trigger=triggers.erase_dead_code
    ),
    Name(
        "torch.fx.Node.replace_all_uses_with", "following a bypassed node", trigger=triggers.bypass
    ),
    Name("torch.fx.Interpreter.run_node", "following a retraced node", trigger=triggers.interpret),
    Name("torch.fx.Tracer.trace", "recording a flow's symbolic trace", trigger=triggers.trace),
    Name(
        "torch.autograd._engine_run_backward",
        "following a backward",
        trigger=triggers.differentiate,
    ),
    Name(
        "torch.fx.passes.graph_transform_observer.GraphTransformObserver.__enter__",
        "naming Inductor's passes",
        trigger=triggers.apply_pass,
    ),
    Name(
        "torch.fx.passes.graph_transform_observer.GraphTransformObserver.__exit__",
        "naming Inductor's passes",
        trigger=triggers.apply_pass,
    ),
    Name(
        "torch.fx.subgraph_rewriter._replace_pattern",
        "naming `replace_pattern`",
        trigger=triggers.replace_pattern,
    ),
    Name(
        "torch._inductor.pattern_matcher.ReplacementPatternEntry.replace_with_graph",
        "naming Inductor's patterns",
        trigger=triggers.replace_match,
    ),
    Name(
        "torch._dynamo.exc.Unsupported.__init__",
        "saying why Dynamo gave up",
        trigger=triggers.give_up,
    ),
    Name(
        "torch._dynamo.output_graph.OutputGraph.call_user_compiler",
        "recording a flow's `torch.compile`",
        trigger=triggers.compile_function,
    ),
    Name("torch.export._trace._export", "recording a flow's export", trigger=triggers.export),
    Name(
        "torch.export.ExportedProgram.run_decompositions",
        "knowing a flow's decomposition",
        trigger=triggers.decompose,
    ),
    Name(
        "torch._export.serde.serialize.ExportedProgramSerializer.serialize",
        "following a saved program",
        trigger=triggers.save_and_load,
    ),
    Name(
        "torch._export.serde.serialize.ExportedProgramDeserializer.deserialize",
        "following a loaded program",
        trigger=triggers.save_and_load,
    ),
    Name(
        "torch._functorch.aot_autograd.prepare_aot_module_simplified",
        "recording `to_aot`",
        trigger=triggers.call_aot_autograd,
    ),
    Name(
        "torch._functorch.aot_autograd.aot_stage2_compile",
        "recording `from_aot`",
        trigger=triggers.call_aot_autograd,
    ),
    Name(
        "torch._inductor.compile_fx._compile_fx_main",
        "recording `to_inductor`",
        trigger=triggers.call_inductor,
    ),
    Name(
        "torch._inductor.compile_fx._compile_fx_inner",
        "recording `to_inductor` and a package's kernels",
        trigger=triggers.lower,
    ),
    Name(
        "torch._inductor.compile_fx._recursive_post_grad_passes",
        "recording `post_grad`",
        trigger=triggers.lower,
    ),
)
NAMES = {each.path: each for each in _TABLE}


def get(path: str) -> Any:
    """Return what a name of the table stands for, or None on a release that is known to lack it."""
    name = NAMES[path]
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        if Version(Version(torch.__version__).base_version) < Version(name.since):
            return None
    raise HarnessError(
        f"torch {torch.__version__} has no {path}, which fx-conformance needs for {name.purpose}"
    )
