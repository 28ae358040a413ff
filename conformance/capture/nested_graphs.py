"""Graphs behind `call_module` nodes and inside plain modules: finding them, and running them."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import attrgetter
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.unflatten import InterpreterModuleDispatcher
from torch.fx.immutable_collections import immutable_dict, immutable_list
from torch.fx.passes.infra.pass_base import PassResult

from conformance.torch_internals.hooks import replaced
from conformance.torch_internals.names import Internals, internals

Run = Callable[[Sequence[Any]], Any]  # from a graph's flat inputs to what its output node holds


def has_graph(module: object) -> bool:
    graph = getattr(module, "graph", None)
    return isinstance(graph, fx.Graph) and bool(len(graph.nodes))


def modules_with_graphs(module: torch.nn.Module) -> list[torch.nn.Module]:
    """List the modules with a graph that a call of this one can reach, itself first."""
    return list(dict.fromkeys(_reachable(module)))


def find_graph(thing: Any) -> Any:
    """Return the graph of what a pass takes or returns, or None if that has none."""
    thing = thing.graph_module if isinstance(thing, PassResult) else thing
    if isinstance(thing, ExportedProgram | torch.nn.Module):
        thing = getattr(thing, "graph", None)
    return thing if isinstance(thing, fx.Graph) else None


def list_graphs(module: torch.nn.Module) -> list[fx.Graph]:
    """List the graphs of a module and of all in it, the bodies of higher-order ops included."""
    modules = dict.fromkeys([*module.modules(), *_reachable(module)])
    return [inner.graph for inner in modules if has_graph(inner)]


def body_of(attribute: object) -> fx.GraphModule | None:
    """Return a higher-order op's subgraph, or that of the program behind a delegate."""
    if isinstance(attribute, fx.GraphModule):
        return attribute
    held = vars(attribute).values() if isinstance(attribute, torch.nn.Module) else ()
    return next(
        (attribute.graph_module for attribute in held if isinstance(attribute, ExportedProgram)),
        None,
    )


def calls_graph(node: fx.Node, owner: torch.nn.Module) -> bool:
    """Whether it only hands over to a nested graph: that of a submodule, or of a delegate."""
    if node.op == "call_module":
        return bool(modules_with_graphs(attrgetter(node.target)(owner)))
    if not isinstance(node.target, internals.HigherOrderOperator):
        return False
    held = [attrgetter(n.target)(owner) for n in node.all_input_nodes if n.op == "get_attr"]
    return any(body_of(attribute) not in (None, attribute) for attribute in held)


def _reachable(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    if has_graph(module):
        yield module
        calls = (node for node in module.graph.nodes if node.op == "call_module")
        inner = [attrgetter(node.target)(module) for node in calls]
    elif isinstance(module, InterpreterModuleDispatcher):
        inner = module.call_modules()  # one graph for each call of the module
    else:  # a backend may have put any callable in a submodule's place
        inner = module.children() if isinstance(module, torch.nn.Module) else []
    for subgraph in inner:
        yield from _reachable(subgraph)


@contextmanager
def running_instead(runs: Mapping[torch.nn.Module, Run]) -> Iterator[None]:
    """Make a call of each module hand its graph's inputs to its `Run`, in this context."""
    by_graph = {module.graph: run for module, run in runs.items()}
    interpret = internals.run_graph

    def run_graph(interpreter: fx.Interpreter, *args: Any, **options: Any) -> Any:
        run = by_graph.get(interpreter.graph)
        return with_plain_containers(run(args)) if run else interpret(interpreter, *args, **options)

    with ExitStack() as stack:
        for module, run in runs.items():
            if isinstance(module, fx.GraphModule):
                forward = partial(_forward, module.graph, signature_of(module), run)
                stack.enter_context(mock.patch.dict(vars(module), forward=forward))
        if not all(isinstance(module, fx.GraphModule) for module in runs):  # as after `unflatten`
            stack.enter_context(replaced(Internals.run_graph, run_graph))
        yield


def signature_of(module: torch.nn.Module) -> inspect.Signature:
    internals.force_recompile(module)
    return inspect.signature(module.forward)


def _forward(
    graph: fx.Graph, signature: inspect.Signature, run: Run, /, *args: Any, **kwargs: Any
) -> Any:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return graph.process_outputs(
        with_plain_containers(run(graph.process_inputs(*bound.arguments.values())))
    )


def with_plain_containers(value: Any) -> Any:
    """Turn the immutable lists and dicts that a graph stores into the plain ones it returns."""
    if type(value) is immutable_dict:
        return {key: with_plain_containers(item) for key, item in value.items()}
    if type(value) is immutable_list:
        return list(map(with_plain_containers, value))
    return tuple(map(with_plain_containers, value)) if type(value) is tuple else value
