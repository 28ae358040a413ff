"""Applying passes to a stage's graph: the user's, and our own that labels nodes for an audit."""

from typing import Any

from torch import fx
from torch.export import ExportedProgram
from torch.fx.passes.infra.pass_base import PassResult

from conformance.capture.lineage.observer import current
from conformance.capture.metadata import read_node
from conformance.capture.nested_graphs import find_graph, list_graphs
from conformance.capture.plan import pass_stage
from conformance.data.annotations import MODULE_LABEL
from conformance.data.case import Pass
from conformance.data.errors import InputError
from conformance.judge.fields.module_stack import module_calls
from conformance.torch_internals.names import internals


def apply_pass(fn: Pass, module: fx.GraphModule) -> tuple[bool, ExportedProgram | None]:
    """Run a user's pass, and move a GraphModule that it returns into `module`.

    Returns whether it changed anything, and the exported program that it returned, if it did.
    """
    original = _contents(module)
    result = call_pass(fn, module)
    program = result if isinstance(result, ExportedProgram) else None
    if isinstance(result, fx.GraphModule) and result is not module:
        _move_into(module, result)
    going_on = program.graph_module if program else module
    for inner in _graph_modules(going_on):
        inner.recompile()
    return _contents(going_on) != original, program


def call_pass(fn: Pass, given: Any) -> Any:
    """Call a user's pass as the author of all that changes. Return what holds its result."""
    observer, graph = current(), find_graph(given)
    with observer.authors.user_pass(fn):
        returned = fn(given)
    returned = returned.graph_module if isinstance(returned, PassResult) else returned
    result = returned if find_graph(returned) else given
    observer.link_ends(find_graph(result), graph)
    owner = find_graph(result).owning_module
    for inner in list_graphs(owner) if owner else [find_graph(result)]:
        observer.authors.review_user_pass(fn, inner)
    return result


def require_graph(fn: Pass, program: ExportedProgram | None) -> None:
    """Raise an InputError if a pass returned an exported program where only a graph can go on."""
    if program is not None:
        raise InputError(
            f"{pass_stage(fn)} returned an ExportedProgram, which only works at a stage of an "
            "export pipeline; return a GraphModule that takes the same inputs"
        )


def with_current_names(exported: ExportedProgram) -> ExportedProgram:
    """Update the signature to the names of the graph's inputs and outputs, if a pass rebuilt it."""
    graph, signature = exported.graph, exported.graph_signature
    for specs, nodes in (
        (signature.input_specs, graph.find_nodes(op="placeholder")),
        (signature.output_specs, graph.output_node().args[0]),
    ):
        for spec, node in zip(specs, nodes, strict=True):
            if isinstance(node, fx.Node):
                spec.arg.name = node.name
    return exported


def label_modules(module: fx.GraphModule) -> None:
    """Annotate each call with the path of its innermost module, for later stages to keep."""
    graphs = (inner.graph for inner in module.modules() if isinstance(inner, fx.GraphModule))
    for node in (node for graph in graphs for node in graph.nodes if node.op.startswith("call")):
        if calls := module_calls(node.meta.get("nn_module_stack")):
            node.meta["custom"] = {**node.meta.get("custom", {}), MODULE_LABEL: calls[-1].path}


def _move_into(module: fx.GraphModule, result: fx.GraphModule) -> None:
    """Give `module` the graph of `result`, as the compiler that called us still holds `module`."""
    for node in result.graph.nodes:
        if node.op in ("get_attr", "call_module"):
            internals.copy_attr(result, module, node.target)
    result.graph.set_codegen(internals.codegen(module.graph))
    module.graph = result.graph


def _graph_modules(module: fx.GraphModule) -> list[fx.GraphModule]:
    return [inner for inner in module.modules() if isinstance(inner, fx.GraphModule)]


def _contents(module: fx.GraphModule) -> object:
    """Return a value that changes if a pass makes a node, or changes any key of a `meta`."""
    return [
        (node, read_node(node, inner, "source_fn_stack"), {k: id(v) for k, v in node.meta.items()})
        for inner in _graph_modules(module)
        for node in inner.graph.nodes
    ]
