"""`nn_module_stack`, or `fwd_nn_module_stack` in backward, has the path and class of each module
that was running. Repeated calls of a module are numbered in order. Export's entry for the model
itself stays first. A node that calls a partition only names modules that some node in the partition
ran in.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace

from conformance.data.claims import IndexedStage
from conformance.data.ops import last_name
from conformance.data.trace import (
    GraphNode,
    ModuleCall,
    Step,
)
from conformance.judge.exemptions import (
    ACCUMULATION,
    COMPILER_MADE,
    NO_EAGER_RUN,
    Exemption,
)
from conformance.judge.field import (
    EVERY_KIND,
    Field,
    LiveNode,
    Script,
    SnapshotText,
    StageKind,
    is_named_pair,
)
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import (
    CORRECT,
    UNJUDGED,
    Fault,
    Outcome,
    Subject,
    of_calls,
    with_nested_calls,
)
from conformance.judge.tying.origins import Origins
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage

_PLACEHOLDER = "_empty_nn_module_stack_from_metadata_hook"
_GETATTR = re.compile(r"getattr\(([^(),]*), '([^']*)'\)")
# The model is a variable of the frame or, under a decorator, the first of its `*args`.
_FRAME_VARIABLE = re.compile(r"^L\['args'\]\[0\]|^[LG]\['[^']*'\]")
_EXPRESSION = re.compile(r"(^|\()[LG]\['")
_CALL_INDEX = re.compile(r"@(\d+)$")
_SUBSCRIPT = re.compile(r"\['([^']*)'\]|\[([^\]']*)\]")


def _read(node: LiveNode) -> dict[str, object]:
    stack = node.meta.get("nn_module_stack") or {}
    path, kind = next(iter(stack.values()), (None, None))
    return {
        "modules": module_calls(stack),
        "names_root": path == "",
        "root_type": last_name(kind) if path == "" else None,
        "fwd_modules": module_calls(node.meta.get("fwd_nn_module_stack")),
    }


def _is_stack(value: Any) -> bool:
    return isinstance(value, dict) and all(map(is_named_pair, value.values()))


def module_calls(stack: Any) -> tuple[ModuleCall, ...]:
    """Read an `nn_module_stack`, without its entry for the model itself."""
    calls = (_read_entry(key, *entry) for key, entry in (stack or {}).items())
    return tuple(call for call in calls if call.path)  # the root is on every stack, or on none


@cache
def _read_entry(key: str, path: str, kind: type | str) -> ModuleCall:
    index = _CALL_INDEX.search(str(key))
    return ModuleCall(dotted_path(path), last_name(kind), int(index[1]) if index else 0)


def dotted_path(path: str) -> str:
    """Turn the Python expression by which Dynamo reaches a module into a path like `blocks.0`."""
    if not _EXPRESSION.search(path):
        return path
    while (plain := _GETATTR.sub(r"\1.\2", path)) != path:
        path = plain
    path = _SUBSCRIPT.sub(r".\1\2", _FRAME_VARIABLE.sub("", path))
    return ".".join(part for part in path.split(".") if part not in ("", "_modules", "__dict__"))


def _show(node: GraphNode) -> str:
    return " > ".join(call.path or call.type for call in node.module_calls)


def _show_in_snapshot(node: GraphNode, _stage: IndexedStage) -> Iterator[str]:
    if calls := node.module_calls:
        yield "in " + " > ".join(f"{call.path or 'unnamed'} ({call.type})" for call in calls)


@of_calls
def _judge(subject: Subject, truth: Step) -> Outcome:
    if subject.tied.stage.is_truth:
        if subject.graph.within:  # its stacks do not begin with the model, and so may be empty
            return UNJUDGED
        lacks = "module_stack" in subject.node.lacks
        return Fault("missing", "the field", None) if lacks else CORRECT
    expected, actual = _list_true_calls(subject), _list_claimed_calls(subject)
    if _describe(actual) == _describe(expected):
        return _judge_root(subject) or _judge_numbers(subject) or CORRECT
    kind = "missing" if not actual else "wrong" if expected else "leaked"
    key = "fwd_nn_module_stack" if subject.uses_fwd_keys else "nn_module_stack"
    right = {key: {call.path: call.type for call in expected}}
    return Fault(kind, _describe(expected), _describe(actual), right=right)


def _judge_nested_call(subject: Subject, inside: list[GraphNode | Step]) -> Outcome:
    """Check that the stack of something inside begins with the call's."""
    claimed, expected = _describe(subject.node.modules), "the modules of the graph that it calls"
    if not claimed:
        return Fault("missing", expected, [])
    if any(_describe(inner.modules[: len(claimed)]) == claimed for inner in inside):
        return CORRECT
    return Fault("wrong", expected, claimed)


def _get_stack(subject: Subject) -> tuple[ModuleCall, ...]:
    node = subject.node
    # A framework that traces its own backward may use either key.
    return node.fwd_modules if subject.uses_fwd_keys else node.modules or node.fwd_modules


def _list_true_calls(subject: Subject) -> list[ModuleCall]:
    running = subject.truth.modules if subject.truth else ()
    return [call for call in running if call.path is not None]


def _find_unowned_types(subject: Subject) -> set[str]:
    running = subject.truth.modules if subject.truth else ()
    return {call.type for call in running if call.path is None}


def _list_owned_calls(subject: Subject) -> list[ModuleCall]:
    """Return the node's stack without modules that the model does not own: any name suits them."""
    names, unowned = subject.tied.eager.witness.module_names, _find_unowned_types(subject)
    return [call for call in _get_stack(subject) if call.path in names or call.type not in unowned]


def _list_claimed_calls(subject: Subject) -> list[ModuleCall]:
    """Return `_list_owned_calls` with each shared module under its name in `named_modules()`."""
    names = subject.tied.eager.witness.module_names
    return [replace(c, path=names.get(c.path or "", c.path)) for c in _list_owned_calls(subject)]


def _judge_root(subject: Subject) -> Fault | None:
    """Check the stack's entry for the model itself.

    Export names the model on every stack. Dynamo never does, so only a loss is a fault.
    """
    node, model = subject.node, subject.tied.eager.witness.model_type
    if node.names_root and model in (None, node.root_type):
        return None
    right = {"nn_module_stack": {"": model} | {c.path: c.type for c in _list_true_calls(subject)}}
    if node.names_root:
        expected, actual = ([f"the model ({kind})"] for kind in (model, node.root_type))
        return Fault("wrong", expected, actual, right=right)
    parents = () if node.backward else subject.tied.parents(subject.graph, node)
    if any(parent.names_root and parent.op == node.op for parent in parents):
        return Fault("missing", ["the model itself, outermost"], [], right=right)
    return None


def _find_renumbered(subject: Subject) -> list[tuple[ModuleCall, ModuleCall]]:
    """Return the claimed and the true call of each module whose call number is not eager's."""
    pairs = zip(_list_owned_calls(subject), _list_true_calls(subject), strict=False)
    return [(claimed, true) for claimed, true in pairs if claimed.index != true.index]


def _judge_numbers(subject: Subject) -> Fault | None:
    """Check that a module's calls are numbered in eager's order, as `unflatten` goes by that."""
    for claimed, true in _find_renumbered(subject):
        for call, number in _index_call_numbers(subject.tied).get(
            (subject.graph.name, claimed.path), ()
        ):
            order_in_eager = call < true.index, call > true.index
            if order_in_eager != (number < claimed.index, number > claimed.index):
                expected, actual = ([f"{module.path}@{module.index}"] for module in (true, claimed))
                return Fault("wrong", expected, actual, ("call-index",))
    return None


@once_per_stage
def _index_call_numbers(tied: TiedStage) -> dict[tuple[str, str | None], set[tuple[int, int]]]:
    """Collect, by graph and module, the pairs of eager's call number and the claimed one."""
    numbers = defaultdict(set)
    for graph, node in tied.stage.nodes():
        steps = tied.origins.get((graph.name, node.name), Origins()).steps
        if len({step.modules for step in steps}) == 1:
            for claimed, true in zip(node.module_calls[::-1], steps[0].modules[::-1], strict=False):
                numbers[graph.name, claimed.path].add((true.index, claimed.index))
    return dict(numbers)


def _lacks_only_outer_modules(subject: Subject) -> bool:
    """Whether only modules outside the compiled frame are absent, and its parents had no more.

    After a graph break in a submodule, Dynamo names modules from that submodule on.
    """
    claimed, expected = _get_stack(subject), _list_true_calls(subject)
    if not subject.graph.nested_frame or _describe(_list_claimed_calls(subject)) == _describe(
        expected
    ):
        return False
    tail = expected[len(expected) - len(claimed) :]
    is_tail = len(claimed) == len(tail) and all(
        ours.type == theirs.type and f".{theirs.path}".endswith(f".{ours.path}")
        for ours, theirs in zip(claimed, tail, strict=True)
    )
    parents = subject.tied.parents(subject.graph, subject.node)
    return is_tail and (
        not parents or any(len(parent.module_calls) <= len(claimed) for parent in parents)
    )


def _has_only_the_placeholder(subject: Subject) -> bool:
    return not subject.node.frames and [call.path for call in _get_stack(subject)] == [_PLACEHOLDER]


def _describe(calls: Sequence[ModuleCall]) -> list[str]:
    return [f"{call.path} ({call.type})" for call in calls]


_EXEMPTIONS = (
    NO_EAGER_RUN,
    ACCUMULATION,
    Exemption(Leniency.RENUMBERED_CALLS, ("correct",), _find_renumbered),
    Exemption(Leniency.UNOWNED_MODULE, ("correct",), _find_unowned_types),
    Exemption(Leniency.OUTER_MODULES, ("missing", "wrong"), _lacks_only_outer_modules),
    Exemption(Leniency.PLACEHOLDER_STACK, ("wrong", "leaked"), _has_only_the_placeholder),
    *COMPILER_MADE,
)
_SCRIPT = Script(
    read=r"""
actual = {}
for path, kind in (node.meta.get("$key") or {}).values():
    words = re.findall(r"\w+", re.sub(r"\b[LG]\['\w+'\]|\b(getattr|_modules)\b", "", path))
    name = path if path in expected else ".".join(words)
    if name or "" in expected:
        actual[name] = getattr(kind, "__name__", kind).rpartition(".")[2]
""",
    holds="[*actual] == [*expected] and all(expected[p] in (None, actual[p]) for p in actual)",
    write='node.meta["$key"] = {path: (path, kind or "Module") for path, kind in expected.items()}',
)

FIELD = Field(
    keys=("nn_module_stack", "fwd_nn_module_stack"),
    authority="torch promises it for export, in `_verify_nn_module_stack` (export/_trace.py), "
    "and intends it elsewhere",
    due=EVERY_KIND
    - {StageKind.JOINT_WITHOUT_DYNAMO, StageKind.KERNELS, StageKind.COMPILED_AUTOGRAD},
    read=_read,
    show=_show,
    judge=with_nested_calls(_judge, _judge_nested_call),
    types=dict.fromkeys(("nn_module_stack", "fwd_nn_module_stack"), _is_stack),
    exemptions=_EXEMPTIONS,
    picks_origin=True,
    snapshot=SnapshotText(_show_in_snapshot, position=2, in_heading=True),
    scripts=dict.fromkeys(("nn_module_stack", "fwd_nn_module_stack"), _SCRIPT),
)
