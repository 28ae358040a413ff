"""The last entry of `source_fn_stack`, or of `fwd_source_fn_stack` in backward, is the function or
the module class that ran, and no entry names another call. Non-strict export uses `torch_fn`
instead.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from conformance.data.claims import IndexedStage
from conformance.data.ops import family, last_name, short_name
from conformance.data.trace import GraphNode, Step
from conformance.judge.exemptions import (
    ACCUMULATION,
    COMPILER_MADE,
    SIZE_ARITHMETIC,
    Exemption,
    is_size_arithmetic,
)
from conformance.judge.field import (
    TRACED_FROM_THE_MODEL,
    Field,
    LiveNode,
    Script,
    SnapshotText,
    StageKind,
    is_named_pair,
)
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import CORRECT, UNJUDGED, Correct, Fault, Outcome, Subject, of_calls
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage

_KEYS = ("source_fn_stack", "fwd_source_fn_stack", "torch_fn")
_PROPERTIES = {"numpy_T": "T", "matrix_H": "H"}  # by the names of their ATen ops


def _read(node: LiveNode) -> dict[str, object]:
    return {
        "source_fn": _read_function(node.meta.get(node.source_key)),
        "fwd_source_fn": _read_function(node.meta.get("fwd_source_fn_stack")),
        "source_key": node.source_key,
        "has_source_fn_stack": bool(node.meta.get("source_fn_stack")) or None,
        "outer_source_fns": _read_outer_functions(node.meta) or None,
    }


def _is_stack(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(map(is_named_pair, value))


def _read_outer_functions(meta: Mapping[str, Any]) -> list[str]:
    """Name the entries before the end of a stack, except the higher-order ops that belong there."""
    outer = (function for key in _KEYS[:2] for _, function in (meta.get(key) or ())[:-1])
    return [
        last_name(function)
        for function in outer
        if "higher_order" not in repr(function) + str(type(function))
    ]


def _read_function(claim: Any) -> str | None:
    """Return the function's name, from a `source_fn_stack` list or a `torch_fn` pair."""
    if not claim:
        return None
    return last_name(claim[1] if isinstance(claim[0], str) else claim[-1][1])


def _show_in_snapshot(node: GraphNode, _stage: IndexedStage) -> Iterator[str]:
    if node.kind == "call" and node.function:
        yield f"source {node.function}"


@of_calls
def _judge(subject: Subject, truth: Step) -> Outcome:
    claimed, expected = _get_claimed(subject), short_name(truth.function)
    key = "fwd_source_fn_stack" if subject.uses_fwd_keys else subject.node.source_key
    if not claimed:
        return Fault("missing", expected or "a function", None, right={key: [""]})
    if _has_lost_its_stack(subject):
        return Fault("missing", expected or "a function", None, right={"source_fn_stack": [""]})
    module = truth.modules[-1].type if truth.modules else subject.tied.eager.witness.model_type
    if claimed == module or _is_same_function(claimed, expected):
        is_outvoted = key == "torch_fn" and _has_stacks(subject.tied)
        correct = Correct(Leniency.COMMONER_KEY) if is_outvoted else CORRECT
        return _judge_outer(subject, truth) or correct
    # A line runs many functions, and so does a custom Function's forward. A size is no torch call,
    # so eager has no function for it: it is tied to the calls around it.
    if not expected or truth.is_custom_backward or is_size_arithmetic(subject):
        return UNJUDGED
    return Fault("wrong", expected, claimed, right={key: [*filter(None, [expected, module])]})


def _has_lost_its_stack(subject: Subject) -> bool:
    """Whether only `torch_fn` is left of the two keys that strict export gave this very node."""
    node = subject.node
    if node.source_key != "torch_fn" or node.derived not in ("kept", "copied"):
        return False
    parents = subject.tied.parents(subject.graph, node)
    had_it = all("has_source_fn_stack" in parent.meta for parent in parents)
    return bool(parents) and had_it and "has_source_fn_stack" not in node.meta


@once_per_stage
def _has_stacks(tied: TiedStage) -> bool:
    outermost = (node for graph, node in tied.stage.nodes() if not graph.within)
    return any("has_source_fn_stack" in node.meta for node in outermost)


def _judge_outer(subject: Subject, truth: Step) -> Fault | None:
    """Check that no other call of the model stands before the end of the stack."""
    around = {
        *map(short_name, (*truth.chain, *subject.graph.within)),
        *(module.type for module in truth.modules),
    }
    outer = subject.node.meta.get("outer_source_fns", ())
    others = [
        name for name in outer if short_name(name) in _collect_functions(subject.tied) - around
    ]
    return (
        Fault("leaked", _get_claimed(subject), [*others, _get_claimed(subject)]) if others else None
    )


@once_per_stage
def _collect_functions(tied: TiedStage) -> set[str]:
    steps = [step for step in tied.eager.steps if step.custom_function != step.call]
    ops = {short_name(step.function) for step in steps if "higher_order" not in step.function}
    return ops | {module.type for step in steps for module in step.modules}


def _get_claimed(subject: Subject) -> str:
    return (subject.node.fwd_source_fn if subject.uses_fwd_keys else subject.node.source_fn) or ""


def _is_same_function(claimed: str, expected: str) -> bool:
    if claimed in ("getattr", "__get__"):  # Dynamo's and export's names for a property
        return expected in ("T", "mT", "H", "mH", "real", "imag", "data")
    called = expected.removesuffix("_with_indices")  # where a pooling's `return_indices` leads
    return _PROPERTIES.get(claimed, short_name(claimed)) in (expected, called)


def _names_caller_or_callee(subject: Subject) -> bool:
    chain = subject.truth.chain if subject.truth else ()
    return short_name(_get_claimed(subject)) in map(short_name, chain)


def _finishes_a_collective(subject: Subject) -> bool:
    kind = family(subject.node.op)
    if kind not in ("wait_tensor", "copy") or family(_get_claimed(subject)) != kind:
        return False
    return subject.truth is not None and subject.truth.call in subject.tied.eager.collective_calls


_EXEMPTIONS = (
    ACCUMULATION,
    SIZE_ARITHMETIC,
    Exemption(
        Leniency.GETITEM,
        ("wrong",),
        lambda subject: subject.node.unpacks and _get_claimed(subject) == "getitem",
    ),
    Exemption(Leniency.CALLER_OR_CALLEE, ("wrong",), _names_caller_or_callee),
    Exemption(Leniency.COLLECTIVE_END, ("wrong",), _finishes_a_collective),
    *COMPILER_MADE,
)
_SCRIPT = Script(
    read="""
claim = node.meta.get("$key")
actual = claim and str(claim[1] if isinstance(claim[0], str) else claim[-1][1])
""",
    holds="actual and any(name in actual for name in expected)",
    write="""
pair = "name", expected[0] or "function"
node.meta["$key"] = pair if "$key" == "torch_fn" else [pair]
""",
)

FIELD = Field(
    keys=_KEYS,
    authority="torch intends it: the keys are in `_COPY_META_FIELDS` (fx/proxy.py)",
    due={*TRACED_FROM_THE_MODEL, StageKind.FLOW, StageKind.GAINED_IN_FLOW},
    read=_read,
    show=lambda node: node.function or "",
    judge=_judge,
    types={
        "source_fn_stack": _is_stack,
        "fwd_source_fn_stack": _is_stack,
        "torch_fn": is_named_pair,
    },
    exemptions=_EXEMPTIONS,
    picks_origin=True,
    snapshot=SnapshotText(_show_in_snapshot, position=1),
    scripts=dict.fromkeys(_KEYS, _SCRIPT),
)
