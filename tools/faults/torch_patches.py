"""Faults to plant in the default torch, each with the cell that has to catch it, and where."""

import dataclasses
import inspect
import pkgutil
import textwrap
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from types import CodeType
from typing import Any

Change = Callable[[Any], Any]
"""From what torch has under a name, to what takes its place."""


@dataclass(frozen=True)
class InjectedFault:
    name: str
    target: str  # as `module:attribute`
    change: Change
    case: str
    pipeline: str
    stage: str
    check: str
    devices: tuple[str, ...] = ("cpu", "cuda")


def returning(value: object) -> Change:
    return lambda _original: lambda *_args, **_kwargs: value


def without(item: str) -> Change:
    return lambda original: [other for other in original if other != item]


def then(edit: Callable[[Any], object]) -> Change:
    """Make a change that calls the original function, and then edits its result in place."""

    def change(original: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            edit(result)
            return result

        return call

    return change


def edited(old: str, new: str) -> Change:
    """Make a change that replaces a piece of the source of a function's `__code__`."""

    def change(code: CodeType) -> CodeType:
        source = inspect.getsource(code)
        if old not in source:
            raise LookupError(f"{code.co_name} no longer has {old!r}")
        text = "\n" * (code.co_firstlineno - 1) + textwrap.dedent(source.replace(old, new))
        constants = compile(text, code.co_filename, "exec").co_consts
        function = next(constant for constant in constants if isinstance(constant, CodeType))
        return function.replace(co_qualname=code.co_qualname)

    return change


def _first_line_of_function(translator: Any) -> traceback.FrameSummary:
    code = translator.f_code
    return traceback.FrameSummary(code.co_filename, code.co_firstlineno, code.co_name)


def _never_leave(_original: Any) -> Any:
    from torch._dynamo.variables import ConstantVariable

    return lambda *_args: ConstantVariable.create(None)


def _drop_annotations(graph: Any) -> None:
    for node in graph.nodes:
        node.meta.pop("custom", None)


def _also_dropping_stack_traces(original: Any) -> Any:
    def run(graph: Any) -> None:
        original(graph)
        for node in graph.nodes:
            node.meta.pop("stack_trace", None)

    return run


def _as_double(original: Any) -> Any:
    from torch._export.serde.schema import ScalarType

    return lambda self, meta: original(self, dataclasses.replace(meta, dtype=ScalarType.DOUBLE))


def _with_every_input_static(original: Any) -> Any:
    def cudagraphify(model: Any, inputs: list[Any], _static: Any, **options: Any) -> Any:
        return original(model, inputs, range(len(inputs)), **options)

    return cudagraphify


def _with_rotated_nodes(original: Any) -> Any:
    def rotated(table: dict[str, Any]) -> Any:
        first, *rest = table.values()
        return original(dict(zip(table, [*rest, first], strict=True)))

    return rotated


def _with_all_inputs(original: Any) -> Any:
    def gather(args: Any, kwargs: Any) -> Any:
        inputs = (arg.data.data for arg in args if hasattr(getattr(arg, "data", None), "data"))
        return original(args, kwargs).union(*(source.origins for source in inputs))

    return gather


def _as_example(original: Any) -> Any:
    def load(deserializer: Any, size: Any) -> Any:
        loaded = original(deserializer, size)
        return loaded if isinstance(loaded, int) else loaded.node.hint

    return load


def _move_to_a_new_fake_mode(module: Any) -> None:
    import torch

    node = next(node for node in module.graph.nodes if node.op.startswith("call"))
    value = node.meta["example_value"]
    with type(value.fake_mode)():
        moved = torch.empty_strided(value.shape, value.stride(), device=value.device)
    node.meta["example_value"] = moved


def _widen_ranges(ranges: dict[Any, Any]) -> None:
    ranges.update({symbol: type(bounds)(0, 10**6) for symbol, bounds in ranges.items()})


_LINEAR = "annotations/linear_backward"
_NESTED = "annotations/nested"
_MATCHER = "patterns/inductor_matcher"
_AOT = "torch._functorch._aot_autograd"
_PROXY_TENSOR = "torch.fx.experimental.proxy_tensor"
_SERDE = "torch._export.serde.serialize"

_MECHANISMS = (
    InjectedFault(
        "new nodes do not take the annotation",
        "torch.fx.proxy:_COPY_META_FIELDS",
        without("custom"),
        *(_NESTED, "dynamo", "captured", "annotations"),
    ),
    InjectedFault(
        "a region is never left",
        "torch._dynamo.variables.ctx_manager:FxTracebackAnnotateVariable.exit",
        _never_leave,
        *(_NESTED, "dynamo", "captured", "annotations"),
    ),
    InjectedFault(
        "frames name their function's first line",
        "torch._dynamo.symbolic_convert:InstructionTranslatorBase.frame_summary",
        lambda _original: _first_line_of_function,
        *(_NESTED, "dynamo", "captured", "stack_trace"),
    ),
    InjectedFault(
        "module calls are not recorded",
        "torch._dynamo.variables.nn_module:record_nn_module_stack",
        returning(nullcontext()),
        *(_LINEAR, "dynamo", "captured", "module_stack"),
    ),
    InjectedFault(
        "source functions are not recorded",
        "torch._dynamo.output_graph:SubgraphTracer.create_proxy",
        then(lambda proxy: proxy.node.meta.pop("source_fn_stack", None)),
        *(_NESTED, "dynamo", "captured", "source_fn"),
    ),
    InjectedFault(
        "static marks do not reach placeholders",
        "torch._dynamo.variables.builder:_extract_tensor_dict",
        returning({}),
        *(_LINEAR, "dynamo", "captured", "static_inputs"),
    ),
    InjectedFault(
        "retracing does not set from_node",
        "torch.fx.proxy:_COPY_META_FIELDS",
        without("from_node"),
        *(_LINEAR, "aot_joint", "joint", "provenance"),
    ),
    InjectedFault(
        "forward metadata is not copied to backward",
        f"{_AOT}.graph_capture:copy_fwd_metadata_to_bw_nodes",
        returning(None),
        *(_LINEAR, "aot_joint", "joint", "module_stack"),
    ),
    InjectedFault(
        "autograd nodes get no stack trace hooks",
        f"{_AOT}.graph_capture_wrappers:setup_stacktrace_preservation_hooks",
        returning(None),
        *(_LINEAR, "aot_joint", "joint", "stack_trace"),
    ),
    InjectedFault(
        "backward seq_nr is off by one",
        "torch.fx.traceback:set_grad_fn_seq_nr",
        lambda original: lambda seq_nr: original(seq_nr + 1),
        *(_LINEAR, "aot_joint", "joint", "autograd_pairing"),
    ),
    InjectedFault(
        "a parameter's descriptor names another",
        "torch._functorch.aot_autograd:ParamAOTInput",
        lambda original: lambda name: original(name.replace("weight", "bias")),
        *(_LINEAR, "aot_joint", "joint", "descriptors"),
    ),
    InjectedFault(
        "gradients' descriptors name the input",
        f"{_AOT}.graph_capture_wrappers:GradAOTOutput",
        lambda original: (
            lambda _of: original(pkgutil.resolve_name(f"{_AOT}.descriptors:PlainAOTInput")(0))
        ),
        *(_LINEAR, "aot_joint", "joint", "descriptors"),
    ),
    InjectedFault(
        "the partitioner drops annotations",
        "torch._functorch.partitioners:_extract_graph_with_inputs_outputs",
        then(_drop_annotations),
        *(_LINEAR, "aot_joint", "partitioned", "annotations"),
    ),
    InjectedFault(
        "the tracer keeps no module stack",
        f"{_PROXY_TENSOR}:_ModuleStackTracer.call_module",
        lambda original: (
            lambda tracer, module, forward, args, kwargs: (
                forward(*args, **kwargs)
                if type(module).__name__ == "Linear"
                else original(tracer, module, forward, args, kwargs)
            )
        ),
        *(_LINEAR, "export_nonstrict", "captured", "module_stack"),
    ),
    InjectedFault(
        "decomposition does not hand metadata on",
        "torch.fx.traceback:set_current_meta",
        returning(nullcontext()),
        *(_LINEAR, "export_nonstrict", "decomposed", "annotations"),
    ),
    InjectedFault(
        "saving leaves out annotations",
        f"{_SERDE}:GraphModuleSerializer.serialize_metadata",
        then(lambda saved: saved.pop("custom", None)),
        *(_NESTED, "export_strict", "reloaded", "annotations"),
    ),
    InjectedFault(
        "loading leaves out stack traces",
        f"{_SERDE}:GraphModuleDeserializer.deserialize_metadata",
        then(lambda loaded: loaded.pop("stack_trace", None)),
        *(_NESTED, "export_strict", "reloaded", "stack_trace"),
    ),
    InjectedFault(
        "loading gives val another dtype",
        f"{_SERDE}:GraphModuleDeserializer.deserialize_tensor_meta",
        _as_double,
        *(_NESTED, "export_strict", "reloaded", "value_meta"),
    ),
    InjectedFault(
        "no input is passed on as static",
        "torch._inductor.compile_fx:get_static_input_idxs",
        returning([]),
        *(_LINEAR, "inductor", "post_grad", "static_inputs"),
    ),
    InjectedFault(
        "the matcher does not transfer metadata",
        "torch._inductor.pattern_matcher:_transfer_meta",
        returning(None),
        *(_MATCHER, "inductor", "pass:double", "stack_trace"),
    ),
    InjectedFault(
        "C++ kernels are not mapped to nodes",
        "torch._inductor.codegen.cpp:set_kernel_post_grad_provenance_tracing",
        returning(None),
        *(_NESTED, "inductor", "kernels", "provenance"),
        devices=("cpu",),
    ),
    InjectedFault(
        "kernels are mapped in one direction only",
        "torch._inductor.debug:create_node_mapping_kernel_to_post_grad",
        then(lambda mappings: mappings["postToCppCode"].clear()),
        *(_NESTED, "inductor", "kernels", "provenance"),
    ),
    InjectedFault(
        "nodes are not mapped to pre-grad ones",
        "torch._inductor.compile_fx:create_mapping_pre_post_grad_nodes",
        returning({"preToPost": {}, "postToPre": {}}),
        *(_NESTED, "inductor", "kernels", "provenance"),
    ),
)

_DEBUG = "torch._inductor.debug"
_FUSED = "provenance/kernels_fused_and_extern"

# Each leaves a field in place and consistent, but untrue.
_UNTRUTHS = (
    InjectedFault(
        "kernels are mapped to each other's nodes",
        f"{_DEBUG}:create_node_mapping_kernel_to_post_grad",
        _with_rotated_nodes,
        *(_FUSED, "inductor", "kernels", "kernel_nodes"),
    ),
    InjectedFault(
        "a kernel is mapped to one of the nodes that it fuses",
        f"{_DEBUG}:set_kernel_post_grad_provenance_tracing.__code__",
        edited("in snode.node.origins", "in list(snode.node.origins)[:1]"),
        *("provenance/kernels_fallback", "inductor", "kernels", "kernel_nodes"),
    ),
    InjectedFault(
        "lowering gives a node the origins of its stored inputs too",
        "torch._inductor.graph:gather_origins",
        _with_all_inputs,
        *(_FUSED, "inductor", "kernels", "kernel_nodes"),
    ),
    InjectedFault(
        "a fallback kernel is not mapped",
        "torch._inductor.ir:FallbackKernel.codegen_comment",
        returning(None),
        *("provenance/kernels_fallback", "inductor", "kernels", "kernel_nodes"),
        devices=("cpu",),
    ),
    InjectedFault(
        "a C++ kernel is named after other ops",
        "torch._inductor.codegen.cpp:get_fused_kernel_name",
        returning("fused_relu"),
        *(_NESTED, "inductor", "kernels", "kernel_nodes"),
        devices=("cpu",),
    ),
    InjectedFault(
        "a decomposition's nodes name themselves as original_aten",
        f"{_PROXY_TENSOR}:set_original_aten_op.__wrapped__.__code__",
        edited("ORIGINAL_ATEN.get() is None and ", ""),
        *("annotations/decomposed_op", "inductor", "post_grad", "original_aten"),
    ),
    InjectedFault(
        "a checkpoint policy's answer is not written",
        "torch.utils.checkpoint:_CachingTorchDispatchMode.__torch_dispatch__.__wrapped__.__code__",
        edited('node.meta["recompute"] = policy', "pass"),
        *("control_flow/checkpoint_selective", "aot_joint", "joint", "checkpoint_policy"),
    ),
    InjectedFault(
        "loading gives each symbolic size its example's value",
        f"{_SERDE}:GraphModuleDeserializer.deserialize_sym_int",
        _as_example,
        *("shapes/symbolic_expressions", "export_strict", "reloaded", "symbolic_sizes"),
    ),
    InjectedFault(
        "a tracer's val is a copy",
        f"{_PROXY_TENSOR}:snapshot_fake",
        lambda original: lambda value, *args, **kwargs: original(value.clone(), *args, **kwargs),
        *("mutations/row_view", "export_nonstrict", "captured", "fake_value"),
    ),
    InjectedFault(
        "Dynamo binds no symbol that depends on data",
        "torch._dynamo.utils:set_example_value.__code__",
        edited('node.meta["unbacked_bindings"] = symbol_to_path', "pass"),
        *("shapes/unbacked_bindings", "dynamo", "captured", "unbacked_bindings"),
    ),
    InjectedFault(
        "Dynamo leaves a value of another fake mode",
        "torch._dynamo.output_graph:_make_graph_module",
        then(_move_to_a_new_fake_mode),
        *(_NESTED, "dynamo", "captured", "fake_mode"),
    ),
    InjectedFault(
        "decomposition gives each size another range",
        "torch.export.exported_program:_get_updated_range_constraints",
        then(_widen_ranges),
        *("shapes/symbolic_expressions", "export_strict", "decomposed", "range_constraints"),
    ),
    InjectedFault(
        "a kernel has no stack trace",
        "torch._inductor.ir:IRNode.get_stack_traces",
        returning([]),
        *(_FUSED, "inductor", "kernels", "kernel_stack_traces"),
    ),
    InjectedFault(
        "a tracer writes a new key",
        f"{_PROXY_TENSOR}:set_meta",
        then(lambda proxy: proxy.node.meta.update(new_key=1)),
        *(_NESTED, "export_nonstrict", "captured", "census"),
    ),
)

_PATTERNS = "torch._inductor.pattern_matcher"
_OBSERVER = "torch.fx.passes.graph_transform_observer:GraphTransformObserver"

# Each undoes a fix of torch's that a case is there to pin.
_FIXES = (
    InjectedFault(
        "a mutation's copy_ gets no stack trace",
        f"{_AOT}.graph_capture:propagate_input_mutation_stacktraces",
        returning(None),
        *("mutations/direct", "aot_joint", "joint", "stack_trace"),
    ),
    InjectedFault(
        "gradient accumulation takes an annotation",
        f"{_AOT}.utils:_copy_metadata_to_bw_nodes_in_subgraph.__code__",
        edited('node.meta.get("is_gradient_acc", False)', "False"),
        *("annotations/gradient_accumulation", "aot_joint", "joint", "annotations"),
    ),
    InjectedFault(
        "backward nodes are not marked autograd_backward",
        "torch.fx.traceback:_mark_autograd_backward",
        returning(None),
        *("control_flow/checkpoint", "aot_joint", "joint", "checkpoint_marks"),
    ),
    InjectedFault(
        "the assert made of torch._check gets no metadata",
        "torch.fx.passes.runtime_assert:insert_deferred_runtime_asserts.__code__",
        edited("new_node.meta.update(node.meta)", "pass"),
        # The rules exempt an assertion that claims no line, so only the case pins this fix.
        *("annotations/runtime_assert", "dynamo", "captured", "expect"),
    ),
    InjectedFault(
        "decomposition drops the tags of inputs and constants",
        "torch._export.utils:_assign_new_node_names.__code__",
        edited("if node.name in custom_meta:", "if False:"),
        *("annotations/pass_tags_on_inputs", "export_strict", "decomposed", "annotations"),
    ),
    InjectedFault(
        "a fusion does not take its last node's metadata",
        f"{_PATTERNS}:ReplacementPatternEntry.replace_with_graph.__code__",
        edited('_transfer_meta(new.meta, old, pass_name=pass_name or "")', "pass"),
        *("provenance/mm_plus_bias", "inductor", "post_grad", "stack_trace"),
    ),
    InjectedFault(
        "replace_by_example hands nothing to its inner nodes",
        f"{_PATTERNS}:Match.replace_by_example.__code__",
        edited("if len(self.nodes) == 1:", "if False:"),
        *("provenance/by_example_one_to_many", "inductor", "pass:rewrite", "stack_trace"),
    ),
    InjectedFault(
        "register_replacement hands nothing to its inner nodes",
        f"{_PATTERNS}:register_replacement.__code__",
        edited("if len(match.nodes) == 1:", "if False:"),
        *("provenance/registered_one_to_many", "inductor", "pass:rewrite", "stack_trace"),
    ),
    InjectedFault(
        "replacing a node leaves no from_node",
        f"{_OBSERVER}.get_node_replace_hook",
        returning(lambda **_: None),
        *("provenance/observer_replace_with_new", "probe", "probe", "expect"),
    ),
    InjectedFault(
        "the observer leaves its hooks behind",
        f"{_OBSERVER}.__exit__.__code__",
        edited("gm._unregister_create_node_hook(self._node_creation_hook)", "pass"),
        *("provenance/observer_leaves_no_hooks", "probe", "probe", "expect"),
    ),
    InjectedFault(
        "export's wrapper stays in module stacks",
        "torch._dynamo.functional_export:clean_nn_module_stack_and_source_fn",
        returning(None),
        *("sources/no_export_wrapper", "probe", "probe", "expect"),
    ),
    InjectedFault(
        "export refuses a namedtuple as args",
        "torch.export._trace:_process_export_inputs.__code__",
        edited("if pytree.is_namedtuple_instance(args):", "if False:"),
        *("namedtuples/as_args", "export_nonstrict", "captured", "capture"),
    ),
    InjectedFault(
        "an exported module wants its dict in order",
        "torch.export._unlift:eq_spec",
        lambda _original: lambda ours, theirs: ours == theirs,
        *("export/dict_order", "probe", "probe", "expect"),
    ),
    InjectedFault(
        "keyword arguments are bound by position",
        "torch.export._unlift:reorder_kwargs",
        lambda _original: (
            lambda kwargs, spec: dict(zip(spec.context or (), kwargs.values(), strict=False))
        ),
        *("export/kwargs_order_reloaded", "probe", "probe", "expect"),
    ),
    InjectedFault(
        "source partitions ignore torch_fn",
        "torch.fx.passes.utils.source_matcher_utils:get_source_partitions.__code__",
        edited("if torch_fn is not None:", "if False:"),
        *("sources/partitions_by_name", "probe", "probe", "expect"),
    ),
)

# Each does the damage of a known defect, in the cell that pins it, from another place in torch.
_BESIDE_KNOWN_DEFECTS = (
    InjectedFault(
        "a pass after reinplacing drops stack traces",
        "torch._inductor.fx_passes.post_grad:decompose_auto_functionalized",
        _also_dropping_stack_traces,
        *("mutations/row_view", "inductor", "post_grad", "stack_trace"),
    ),
    InjectedFault(
        "the partitioner drops annotations around a written view",
        "torch._functorch.partitioners:_extract_graph_with_inputs_outputs",
        then(_drop_annotations),
        *("mutations/view_write_backward", "aot_joint", "partitioned", "annotations"),
    ),
    InjectedFault(
        "loading drops stack traces around a mode wrapper",
        f"{_SERDE}:GraphModuleDeserializer.deserialize_metadata",
        then(lambda loaded: loaded.pop("stack_trace", None)),
        *("control_flow/autograd_function", "export_strict", "reloaded", "stack_trace"),
    ),
)

_MAP_TRITON_KERNEL = "torch._inductor.codegen.triton:set_kernel_post_grad_provenance_tracing"
_STATIC_INDICES = "torch._inductor.compile_fx:get_static_input_idxs"
_CUDA_GRAPHS = "torch._inductor.cudagraph_trees"

# Each damages code that only runs for a GPU.
GPU_FAULTS = tuple(
    dataclasses.replace(fault, devices=("cuda",))
    for fault in (
        InjectedFault(
            "Triton kernels are not mapped to nodes",
            _MAP_TRITON_KERNEL,
            returning(None),
            *("cuda/triton_kernel_provenance", "inductor", "kernels", "provenance"),
        ),
        InjectedFault(
            "a Triton template is not mapped to its node",
            _MAP_TRITON_KERNEL,
            returning(None),
            *("cuda/autotuned_matmul", "inductor", "kernels", "provenance"),
        ),
        InjectedFault(
            "a Triton kernel is mapped under another name",
            _MAP_TRITON_KERNEL,
            lambda original: lambda nodes, name: original(nodes, f"{name}_1"),
            *("cuda/triton_kernel_provenance", "inductor", "kernels", "provenance"),
        ),
        InjectedFault(
            "a Triton kernel is mapped to one of the nodes that it fuses",
            "torch._inductor.debug:set_kernel_post_grad_provenance_tracing.__code__",
            edited("in snode.node.origins", "in list(snode.node.origins)[:1]"),
            *("cuda/triton_kernel_provenance", "inductor", "kernels", "expect"),
        ),
        InjectedFault(
            "a CUDA graph has no static input",
            _STATIC_INDICES,
            returning([]),
            *("cuda/cudagraph_static_inputs", "inductor", "post_grad", "static_inputs"),
        ),
        InjectedFault(
            "a CUDA graph takes the user's input for static",
            _STATIC_INDICES,
            returning([0, 1, 2]),
            *("cuda/cudagraph_static_inputs", "inductor", "post_grad", "static_inputs"),
        ),
        InjectedFault(
            "a CUDA graph is recorded again for each input",
            f"{_CUDA_GRAPHS}:cudagraphify",
            _with_every_input_static,
            *("cuda/cudagraph_recorded_once", "probe", "probe", "expect"),
        ),
        InjectedFault(
            "a CUDA graph is replayed on its old inputs",
            f"{_CUDA_GRAPHS}:CUDAGraphNode._copy_inputs_and_remove_from_src.__code__",
            edited("if dst_tensors:", "if not hasattr(self, 'graph'):"),
            *("cuda/cudagraph_training", "inductor", "kernels", "outputs"),
        ),
    )
)

FAULTS = (*_MECHANISMS, *_UNTRUTHS, *_FIXES, *_BESIDE_KNOWN_DEFECTS, *GPU_FAULTS)
