"""A `val` is a fake tensor. It shares memory with an input's `val` exactly when the real result
shares memory with that input.
"""

from conformance.data.claims import BASE
from conformance.data.plain import leaves
from conformance.data.trace import GraphNode
from conformance.judge.exemptions import Exemption
from conformance.judge.field import ByIdentity, Field, LiveNode, Script, StageKind, val_in
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import CORRECT, UNJUDGED, Fault, Outcome, Subject
from conformance.judge.tensor_types import OTHER_INPUTS, blame_meta_function


def _read(node: LiveNode) -> dict[str, object]:
    from conformance.torch_internals.tensors import is_real_tensor, storages_of

    ours = storages_of(node.val)
    theirs = {name: storages_of(val_in(meta)) for name, meta in node.inputs.items() if ours}
    return {
        "val_is_real": any(map(is_real_tensor, leaves(node.val))) or None,
        "val_aliases": {
            name: bool(storages & ours) for name, storages in theirs.items() if storages and ours
        },
    }


def _get_claimed(node: GraphNode) -> dict[str, bool]:
    """Return whether the node's `val` shares memory, for each input whose `val` is a tensor."""
    claimed: dict[str, bool] = node.meta.get("val_aliases", {})
    return claimed


def _show(node: GraphNode) -> str:
    aliased = [name for name, shares in _get_claimed(node).items() if shares]
    return "a real tensor" if "val_is_real" in node.meta else _describe(aliased) if aliased else ""


def _describe(inputs: list[str]) -> str:
    return f"shares memory with {', '.join(inputs) or 'no input'}"


def _judge(subject: Subject) -> Outcome | None:
    node = subject.node
    if node.kind != "call" or not any(node.val or ()):
        return _judge_input(node)
    if "val_is_real" in node.meta:
        return _REAL
    if node.aliases is None or node.subgraphs or node.calls_graph:
        return UNJUDGED  # whether a subgraph hands an input back is a matter of its own nodes
    # A real tensor among the inputs' values is their fault, and no fake can share its memory.
    inputs = [subject.tied.by_key[subject.graph.name, name] for name in _get_claimed(node)]
    inputs = [source for source in inputs if "val_is_real" not in source.meta]
    wrong = [
        source
        for source in inputs
        if _get_claimed(node)[source.name] != (source.name in node.aliases)
    ]
    return _make_alias_fault(subject, wrong[0]) if wrong else CORRECT


def _judge_input(node: GraphNode) -> Outcome | None:
    if node.kind != "input" or not any(node.val or ()):
        return None
    return _REAL if "val_is_real" in node.meta else CORRECT


def _make_alias_fault(subject: Subject, other: GraphNode) -> Fault:
    node = subject.node
    shares = not _get_claimed(node)[other.name]
    expected, actual = (
        _describe([other.name] if is_shared else []) for is_shared in (shares, not shares)
    )
    edited = node.authors.get("fake_value")
    author = blame_meta_function(node) or edited
    if author is None and other.derived == "replaced" and node.derived != "replaced":
        author = other.authors.get("node")
    traits = ["layout", "unshared" if shares else "shared"]
    if (edited and edited == node.authors.get(BASE)) or other.derived == "replaced":
        traits.append("base-replaced")
    if subject.tied.stage.is_truth and not any(map(_has_alias, subject.graph.nodes)):
        traits.append("given-without-views")  # as in every program that comes from a file
    right = {"val": [node.inputs.index(other.name), shares]}
    return Fault("wrong", expected, actual, tuple(traits), right, author)


def _has_alias(node: GraphNode) -> bool:
    return node.op.startswith("aten.") and any(_get_claimed(node).values())


def _is_or_reads_a_new_node(subject: Subject) -> bool:
    node = subject.node
    inputs = (subject.tied.by_key[subject.graph.name, name] for name in node.inputs)
    return any(member.derived == "replaced" for member in (node, *inputs))


_REAL = Fault("wrong", "a fake tensor", "a real tensor", ("real",), {"val": "fake"})

_BORROWED = Exemption(Leniency.COPIED_VAL, ("wrong",), _is_or_reads_a_new_node, trait="shared")

# `expected` is "fake", or the position of an input and whether the two share memory.
_SCRIPT = Script(
    read="""
def tensors(n):
    value = n.meta.get("val", n.meta.get("example_value"))
    return [*filter(torch.is_tensor, torch.utils._pytree.tree_leaves(value))]
if expected == "fake":
    actual = "fake" if all(map(torch._subclasses.fake_tensor.is_fake, tensors(node))) else "real"
else:
    other = node.all_input_nodes[expected[0]]
    ours, theirs = ({t.untyped_storage()._cdata for t in tensors(n)} for n in (node, other))
    actual = [expected[0], bool(ours & theirs)]
""",
    write="""
with torch._subclasses.FakeTensorMode():
    node.meta["val"] = tensors(other) if expected[1] is True else torch.empty(1)
""",
)

FIELD = Field(
    keys=("val", "example_value"),
    authority="torch intends it: `reinplace_inplaceable_ops` (_inductor/fx_passes/reinplace.py) "
    "finds a tensor's views by the storage of their `val`",
    since_format=3,
    due={StageKind.ANY},
    read=_read,
    show=_show,
    judge=_judge,
    exemptions=(OTHER_INPUTS, _BORROWED),
    scripts={"val": _SCRIPT},
    comparable=ByIdentity,
)
