"""An ONNX model as an FX graph that claims what its nodes' `metadata_props` claim."""

import ast
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from torch import fx

from conformance.capture.lineage.culprits import culprit_at
from conformance.capture.lineage.observer import current
from conformance.data.trace import Author
from conformance.torch_internals.hooks import hooked_attribute, hooks_caller

FIELDS = {"stack_trace", "module_stack"}

_KEY = "pkg.torch.onnx."
# They build nodes for somebody else.
_BUILDERS = re.compile(
    r"conformance/(capture|torch_internals)/|^onnx_ir/_|_building.py|^onnxscript/(onnx_opset|_internal|ir/_|values)"
)


def is_program(thing: Any) -> bool:
    onnx = sys.modules.get("torch.onnx")
    return onnx is not None and isinstance(thing, onnx.ONNXProgram)


class Translations:
    """Follows ONNX nodes, which the observer of FX graphs does not see."""

    def __init__(self) -> None:
        self._makers: dict[Any, Author] = {}
        self._fx_nodes: dict[Any, fx.Node] = {}  # in the last stage that had each

    def watching(self) -> AbstractContextManager[None]:
        """Note who makes each ONNX node, provided that the exporter has imported its IR."""
        ir = sys.modules.get("onnx_ir")
        if ir is None:
            return nullcontext()
        return hooked_attribute(ir.Node, "__init__", self._make, "onnx_ir.Node.__init__")

    def _make(self, initialise: Any, /, node: Any, *args: Any, **kwargs: Any) -> None:
        initialise(node, *args, **kwargs)
        frames = (frame for frame, _ in traceback.walk_stack(hooks_caller()))
        maker = next(
            culprit for culprit in map(culprit_at, frames) if not _BUILDERS.search(culprit.file)
        )
        self._makers.setdefault(node, Author("", None, maker))

    def as_graph_module(self, program: Any) -> fx.GraphModule:
        """Rebuild the ONNX graph in FX, with nodes that descend from the translated program's."""
        graph, source = fx.Graph(), program.exported_program.graph
        current().descent.assign_parents(source)
        origins = _Origins(program.model.graph, {node.name: node for node in source.nodes})
        inputs = (*program.model.graph.inputs, *program.model.graph.initializers.values())
        nodes = {value: graph.placeholder(f"value_{index}") for index, value in enumerate(inputs)}
        for onnx_node in program.model.graph:
            arguments = tuple(map(nodes.get, onnx_node.inputs))
            node = graph.create_node("call_function", _op(onnx_node.op_type), arguments)
            node.meta.update(_claims(onnx_node.metadata_props))
            nodes |= dict.fromkeys(onnx_node.outputs, node)
            self._descend(node, onnx_node, origins.of(onnx_node))
        graph.output(tuple(map(nodes.get, program.model.graph.outputs)))
        return fx.GraphModule({}, graph)

    def _descend(self, node: fx.Node, original: Any, origins: set[fx.Node]) -> None:
        descent, previous = current().descent, self._fx_nodes.get(original)
        histories = [descent.of(origin) for origin in (*origins, *filter(None, [previous]))]
        history = descent.made(node, frozenset().union(*(e.parents for e in histories)), "replaced")
        maker = None if previous else self._makers.get(original)
        history.authors = {"node": maker} if maker else {}
        self._fx_nodes[original] = node


@cache
def _op(name: str) -> Callable[..., None]:
    def op(*_inputs: Any) -> None:
        raise NotImplementedError("ONNX nodes are not run")

    op.__name__ = op.__qualname__ = name
    return op


def _claims(props: dict[str, str]) -> Iterator[tuple[str, Any]]:
    """Yield the keys and values of `meta` that a node's `metadata_props` stand for."""
    if trace := props.get(_KEY + "stack_trace"):
        yield "stack_trace", trace
    # Each list ends with the FX node's own name or op.
    paths = ast.literal_eval(props.get(_KEY + "name_scopes", "[]"))[:-1]
    classes = ast.literal_eval(props.get(_KEY + "class_hierarchy", "[]"))[:-1]
    yield (
        "nn_module_stack",
        {path: (path, kind) for path, kind in zip(paths, classes, strict=False)},
    )


class _Origins:
    """Finds the FX nodes that an ONNX node may stand for.

    The exporter names a value after the FX node that it stands for, and rewrites keep that.

    An ONNX node may stand for any FX node between the named values before and after it.
    """

    def __init__(self, graph: Any, named: dict[str, fx.Node]) -> None:
        self._named = named
        values = (value for node in graph for value in node.outputs)
        self._surviving = {named[value.name] for value in values if value.name in named}

    def of(self, node: Any) -> set[fx.Node]:
        found = set(self._ends(node))
        pending = list(found)
        while pending:
            absorbed = set(pending.pop().all_input_nodes) - self._surviving - found
            found |= absorbed
            pending += absorbed
        return found

    def _ends(self, node: Any) -> Iterator[fx.Node]:
        pending, seen = [node], {node}
        while pending:
            for value in pending.pop().outputs:
                if value.name in self._named:
                    yield self._named[value.name]
                else:
                    pending += (users := set(value.consumers()) - seen)
                    seen |= users
