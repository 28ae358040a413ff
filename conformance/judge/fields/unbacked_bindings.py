"""Each data-dependent symbol is in the `unbacked_bindings` of the node that creates it, and of no
later node. Its path leads to the symbol in that node's `val`.
"""

from conformance.data.trace import GraphNode
from conformance.judge.field import Field, LiveNode, Script, StageKind
from conformance.judge.rule import CORRECT, Fault, Outcome, Subject
from conformance.judge.tying.origins import Key
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage


def _read(node: LiveNode) -> dict[str, object]:
    from conformance.torch_internals.unbacked import read_bindings, unbacked_in

    return {
        "unbacked": sorted(unbacked_in(node.val)) or None,
        "unbacked_bindings": read_bindings(node.meta.get("unbacked_bindings"), node.val) or None,
    }


def _get_bindings(node: GraphNode) -> dict[str, list[str] | None]:
    """Return the symbols that each binding's path leads to. None if that is not its symbol."""
    bindings: dict[str, list[str] | None] = node.meta.get("unbacked_bindings", {})
    return bindings


def _show(node: GraphNode) -> str:
    return ", ".join(_get_bindings(node))


def _judge(subject: Subject) -> Outcome | None:
    node, bindings = subject.node, _get_bindings(subject.node)
    arising, bound_before = _index_symbols(subject.tied).get(
        (subject.graph.name, node.name), ([], [])
    )
    if node.kind != "call" or node.calls_graph or node.val is None or not (arising or bindings):
        return None
    expected = f"binds {', '.join(arising) or 'nothing'}"
    right = {"unbacked_bindings": len(arising)}
    if astray := [symbol for symbol, found in bindings.items() if found is None]:
        return Fault("wrong", expected, f"the path of {astray[0]} does not lead to it", right=right)
    if bound_before:
        return Fault("leaked", expected, f"binds {', '.join(bound_before)} again", right=right)
    if set(arising).difference(*filter(None, bindings.values())):
        return Fault("missing", expected, _show(node) or None, right=right)
    return CORRECT


@once_per_stage
def _index_symbols(tied: TiedStage) -> dict[Key, tuple[list[str], list[str]]]:
    """Find for each node the symbols that arise in it, and those that it binds a second time."""
    found = {}
    for graph in tied.stage.graphs:
        seen: set[str] = set()
        bound: set[str] = set()
        for node in graph.nodes:
            own = node.meta.get("unbacked", [])
            if own or _get_bindings(node):
                arising = [symbol for symbol in own if symbol not in seen]
                again = [
                    symbol for symbol in _get_bindings(node) if symbol in bound and symbol in own
                ]
                found[graph.name, node.name] = arising, again
                seen.update(own)
                bound.update(_get_bindings(node))
    return found


# `expected` is the number of symbols that arise in the node.
_SCRIPT = Script(
    read="""
bindings, value = node.meta.get("$key") or {}, node.meta.get("val", node.meta.get("example_value"))
actual = [str(torch.utils._pytree.key_get(value, path)) for path in bindings.values()]
""",
    holds="len(actual) == expected and not any(map(str.isdigit, actual))",
    write='node.meta["$key"] = dict.fromkeys(range(expected), ())',
)

FIELD = Field(
    keys=("unbacked_bindings",),
    authority="torch intends it: Inductor defines each symbol by it, and raises without it "
    "(`run_node` in _inductor/graph.py)",
    since_format=3,
    due={StageKind.ANY},
    read=_read,
    show=_show,
    judge=_judge,
    scripts={"unbacked_bindings": _SCRIPT},
)
