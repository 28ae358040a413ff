"""Faults planted in torch itself: each undoes one of its mechanisms for carrying metadata.

A patch lives only in the process of its own cell. It counts as caught if, with snapshots off, the
first stage with an unexplained finding is the one named here and the named check is among those
that fail there, while the same cell is clean without the patch.
"""

import dataclasses
import pkgutil
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

from conformance.data.results import Cell, Status
from conformance.execution.cell import CellRequest, current_environment, run_file
from conformance.execution.runner import Runner
from conformance.records.suite import Suite, shipped_cases
from conformance.report.tables import Table
from conformance.report.terminal import make_console, print_table, say
from conformance.spec.limits import Limits

Change = Callable[[Any], Any]
"""From what torch has under a name, to what takes its place."""


@dataclass(frozen=True)
class Fault:
    name: str
    target: str  # as `module:attribute`
    change: Change
    case: str
    pipeline: str
    stage: str
    check: str


def returning(value: object) -> Change:
    return lambda _original: lambda *_args, **_kwargs: value


def without(item: str) -> Change:
    return lambda original: [each for each in original if each != item]


def then(edit: Callable[[Any], object]) -> Change:
    """The original function, whose result is then edited in place."""

    def change(original: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            edit(result)
            return result

        return call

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


def _as_double(original: Any) -> Any:
    from torch._export.serde.schema import ScalarType

    return lambda self, meta: original(self, dataclasses.replace(meta, dtype=ScalarType.DOUBLE))


_LINEAR = "annotations/linear_backward"
_NESTED = "annotations/nested"
_MATCHER = "patterns/inductor_matcher"
_AOT = "torch._functorch._aot_autograd"
_PROXY_TENSOR = "torch.fx.experimental.proxy_tensor"
_SERDE = "torch._export.serde.serialize"

FAULTS = (
    Fault(
        "new nodes do not take the annotation",
        "torch.fx.proxy:_COPY_META_FIELDS",
        without("custom"),
        *(_NESTED, "dynamo", "captured", "annotations"),
    ),
    Fault(
        "a region is never left",
        "torch._dynamo.variables.ctx_manager:FxTracebackAnnotateVariable.exit",
        _never_leave,
        *(_NESTED, "dynamo", "captured", "annotations"),
    ),
    Fault(
        "frames name their function's first line",
        "torch._dynamo.symbolic_convert:InstructionTranslatorBase.frame_summary",
        lambda _original: _first_line_of_function,
        *(_NESTED, "dynamo", "captured", "stack_trace"),
    ),
    Fault(
        "module calls are not recorded",
        "torch._dynamo.variables.nn_module:record_nn_module_stack",
        returning(nullcontext()),
        *(_LINEAR, "dynamo", "captured", "module_stack"),
    ),
    Fault(
        "source functions are not recorded",
        "torch._dynamo.output_graph:SubgraphTracer.create_proxy",
        then(lambda proxy: proxy.node.meta.pop("source_fn_stack", None)),
        *(_NESTED, "dynamo", "captured", "source_fn"),
    ),
    Fault(
        "static marks do not reach placeholders",
        "torch._dynamo.variables.builder:_extract_tensor_dict",
        returning({}),
        *(_LINEAR, "dynamo", "captured", "static_inputs"),
    ),
    Fault(
        "retracing does not set from_node",
        "torch.fx.proxy:_COPY_META_FIELDS",
        without("from_node"),
        *(_LINEAR, "aot_joint", "joint", "provenance"),
    ),
    Fault(
        "forward metadata is not copied to backward",
        f"{_AOT}.graph_capture:copy_fwd_metadata_to_bw_nodes",
        returning(None),
        *(_LINEAR, "aot_joint", "joint", "module_stack"),
    ),
    Fault(
        "autograd nodes get no stack trace hooks",
        f"{_AOT}.graph_capture_wrappers:setup_stacktrace_preservation_hooks",
        returning(None),
        *(_LINEAR, "aot_joint", "joint", "stack_trace"),
    ),
    Fault(
        "backward seq_nr is off by one",
        "torch.fx.traceback:set_grad_fn_seq_nr",
        lambda original: lambda seq_nr: original(seq_nr + 1),
        *(_LINEAR, "aot_joint", "joint", "autograd_pairing"),
    ),
    Fault(
        "a parameter's descriptor names another",
        "torch._functorch.aot_autograd:ParamAOTInput",
        lambda original: lambda name: original(name.replace("weight", "bias")),
        *(_LINEAR, "aot_joint", "joint", "descriptors"),
    ),
    Fault(
        "gradients' descriptors name the input",
        f"{_AOT}.graph_capture_wrappers:GradAOTOutput",
        lambda original: (
            lambda _of: original(pkgutil.resolve_name(f"{_AOT}.descriptors:PlainAOTInput")(0))
        ),
        *(_LINEAR, "aot_joint", "joint", "descriptors"),
    ),
    Fault(
        "the partitioner drops annotations",
        "torch._functorch.partitioners:_extract_graph_with_inputs_outputs",
        then(_drop_annotations),
        *(_LINEAR, "aot_joint", "partitioned", "annotations"),
    ),
    Fault(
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
    Fault(
        "decomposition does not hand metadata on",
        "torch.fx.traceback:set_current_meta",
        returning(nullcontext()),
        *(_LINEAR, "export_nonstrict", "decomposed", "annotations"),
    ),
    Fault(
        "saving leaves out annotations",
        f"{_SERDE}:GraphModuleSerializer.serialize_metadata",
        then(lambda saved: saved.pop("custom", None)),
        *(_NESTED, "export_strict", "reloaded", "annotations"),
    ),
    Fault(
        "loading leaves out stack traces",
        f"{_SERDE}:GraphModuleDeserializer.deserialize_metadata",
        then(lambda loaded: loaded.pop("stack_trace", None)),
        *(_NESTED, "export_strict", "reloaded", "stack_trace"),
    ),
    Fault(
        "loading gives val another dtype",
        f"{_SERDE}:GraphModuleDeserializer.deserialize_tensor_meta",
        _as_double,
        *(_NESTED, "export_strict", "reloaded", "value_meta"),
    ),
    Fault(
        "no input is passed on as static",
        "torch._inductor.compile_fx:get_static_input_idxs",
        returning([]),
        *(_LINEAR, "inductor", "post_grad", "static_inputs"),
    ),
    Fault(
        "the matcher does not transfer metadata",
        "torch._inductor.pattern_matcher:_transfer_meta",
        returning(None),
        *(_MATCHER, "inductor", "pass:double", "stack_trace"),
    ),
    Fault(
        "C++ kernels are not mapped to nodes",
        "torch._inductor.codegen.cpp:set_kernel_post_grad_provenance_tracing",
        returning(None),
        *(_NESTED, "inductor", "kernels", "provenance"),
    ),
    Fault(
        "kernels are mapped in one direction only",
        "torch._inductor.debug:create_node_mapping_kernel_to_post_grad",
        then(lambda mappings: mappings["postToCppCode"].clear()),
        *(_NESTED, "inductor", "kernels", "provenance"),
    ),
    Fault(
        "nodes are not mapped to pre-grad ones",
        "torch._inductor.compile_fx:create_mapping_pre_post_grad_nodes",
        returning({"preToPost": {}, "postToPre": {}}),
        *(_NESTED, "inductor", "kernels", "provenance"),
    ),
)


def _run_planted(index: int | None, path: Path, request: CellRequest) -> Cell:
    """Takes an index, which unlike a fault can be pickled where cells cannot fork."""
    if index is None:
        return run_file(path, request)
    fault = FAULTS[index]
    module, _, attribute = fault.target.partition(":")
    holder, _, name = attribute.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{holder}" if holder else module)
    with mock.patch.object(owner, name, fault.change(getattr(owner, name))):
        return run_file(path, request)


@cache
def _run(case: str, pipeline: str, index: int | None) -> Cell:
    suite = Suite(shipped_cases())
    request = CellRequest(case, pipeline, current_environment("cpu"), suite.defects())
    work = partial(_run_planted, index, suite.root / f"{case}.py", request)
    return Runner("cpu", Limits()).run_work(work, request, worth_warming=True)


def why_not_caught(fault: Fault, clean: Cell, planted: Cell) -> str | None:
    if clean.status not in (Status.PASSED, Status.KNOWN):
        return f"the cell is {clean.status} without it"
    if planted.status is Status.ERROR:
        return (planted.output or planted.reason or "").strip().rpartition("\n")[2]
    found = planted.unexplained
    stages = [each.name for each in planted.stages if any(f.stage == each.name for f in found)]
    if not stages:
        return "no finding"
    checks = sorted({finding.check for finding in found if finding.stage == stages[0]})
    if stages[0] != fault.stage or fault.check not in checks:
        return f"first shows at {stages[0]}, as {', '.join(checks)}"
    return None


def run_torch_faults() -> bool:
    """Plant each fault, print the outcomes, and say whether all were caught."""
    rows, caught = [], 0
    for index, fault in enumerate(FAULTS):
        clean, planted = (_run(fault.case, fault.pipeline, each) for each in (None, index))
        problem = why_not_caught(fault, clean, planted)
        caught += problem is None
        outcome = f"ESCAPED: {problem}" if problem else "caught"
        where = f"{fault.pipeline}:{fault.stage}"
        rows.append([fault.name, fault.case, where, fault.check, outcome])
    console = make_console()
    header = ["fault", "case", "stage", "check", "outcome"]
    print_table(console, Table("Faults in torch", header, rows))
    say(console, f"\n{caught} of {len(FAULTS)} faults in torch caught")
    return caught == len(FAULTS)


if __name__ == "__main__":
    raise SystemExit(not run_torch_faults())
