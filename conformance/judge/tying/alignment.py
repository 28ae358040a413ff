"""Tying a graph that has no lineage, such as a first capture, to eager by the ops that it runs.

The graph was run node by node, which gave a stream of ATen ops with their results. That stream is
aligned with eager's as a diff aligns two files. For example:

    eager's call  op, result      node      op, result      origins
    0             sin   A         sin       sin   A         aligned with 0 or 1
    1             sin   A
    2             rand  B         rand      rand  C         aligned with 2
                                  sym_size  no op           placed at 2 or 3
    3             mul   D         mul       mul   D         aligned with 3

1. Ops pair up if they have the same name and exactly the same result: `sin` and `mul`.
2. In each gap that this leaves, they pair up more loosely: by name and shape, as `rand` does, or by
   values for a call that runs no op.
3. A node is *aligned* with the eager calls of its paired ops. It also gets those of the unpaired
   eager ops with the same name and result: the compiler may have dropped either `sin`.
4. A node with no paired op is *placed*: `sym_size` gets every line and call that eager ran from the
   paired op before it to the one after it. An aligned node gets those too, if it stands for a whole
   function of the user's or its calls have several stacks.

Invariants:

- The pairs of one alignment are one to one, and in the same order in both streams.
- An op of the model's call is never paired with one of the backward after it, except in a joint
  graph. A backward that the model runs itself is part of its call.
- No line, module, function or annotation that a node claims is read.
- Only step 1 gives an origin that is not marked with a `Leniency`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from conformance.data.ops import family, is_collective, short_name
from conformance.data.trace import Event, Stage, Step, Value
from conformance.judge.leniencies import Leniency
from conformance.judge.tying.eager_index import EagerIndex
from conformance.judge.tying.origins import Key, Origins, mark, tied_to

_OPS = ("aten.", "prims.")

Pairs = list[tuple[int, int]]


class _Tokens(NamedTuple):
    """What is compared of an op."""

    exact: Hashable  # equal for the same op with the same result
    loose: Hashable  # equal for a likely match


class Alignment:
    """Aligns one stage. `origins` has the result for the nodes in its stream."""

    def __init__(self, eager: EagerIndex, stage: Stage) -> None:
        self._eager = eager
        self._nodes = {(graph.name, node.name): node for graph, node in stage.nodes()}
        self._unpacks_at_once = "value_meta" in stage.supplies
        self._aligned: dict[Key, list[Step]] = defaultdict(list)
        self._placed: dict[Key, list[Step]] = defaultdict(list)
        self.ops: set[int] = set()  # of eager's, those that some node runs
        for role in dict.fromkeys(event.role for event in stage.stream):
            self._align([event for event in stage.stream if event.role == role], role)
        self.origins = {
            key: self._collect_origins(key) for key in {**self._aligned, **self._placed}
        }

    def _collect_origins(self, key: Key) -> Origins:
        steps = self._aligned.get(key, [])
        callers = dict.fromkeys(step.caller for step in steps if step.caller is not None)
        if callers and not self._nodes[key].op.startswith(_OPS):  # it runs a whole backward
            steps = [self._eager.steps[caller] for caller in callers]
        placed = mark(self._placed.get(key, ()), Leniency.PLACED_TOO if steps else Leniency.PLACED)
        return tied_to([*steps, *placed], "aligned" if steps else "placed")

    def _align(self, events: list[Event], role: str) -> None:
        eager = self._eager
        events = [event for event in events if not self._came_with_its_input(event)]
        ops = [
            index
            for index in range(len(eager.ops))
            if role == "joint" or (role == "forward") == eager.step_of(index).is_in_models_call
        ]
        ours = [self._tokenize_event(event) for event in events]
        theirs = [self._tokenize_eager_op(index) for index in ops]
        pairs = _align_twice(ours, theirs)
        dropped = defaultdict(list)
        taken = {j for _, j in pairs}
        for j in (j for j in range(len(ops)) if j not in taken):
            dropped[theirs[j].exact].append(eager.step_of(ops[j]))
        for i, j in pairs:
            paired = [eager.step_of(ops[j])]
            self._aligned[events[i].graph, events[i].node] += [
                *(
                    paired
                    if ours[i].exact == theirs[j].exact
                    else mark(paired, Leniency.OTHER_RESULT)
                ),
                *mark(dropped.get(theirs[j].exact, ()), Leniency.DROPPED_TWIN),
            ]
            self.ops.add(ops[j])
        self._place(events, [(i, ops[j]) for i, j in pairs], role)

    def _came_with_its_input(self, event: Event) -> bool:
        """Whether the node is a `getitem` that was made together with the call that it unpacks.

        A tracer that computes values unpacks results at once. Another waits for their line.
        """
        return self._unpacks_at_once and self._nodes[event.graph, event.node].unpacks

    def _tokenize_event(self, event: Event) -> _Tokens:
        """Return the exact and the loose token of an op that a node ran.

        Only export has other names than eager for calls that run no op, as `to` for `float`.
        """
        function = self._nodes[event.graph, event.node].op
        exact, loose = _make_tokens(event.op, event.value, function)
        return _Tokens(exact, loose if event.op or function.startswith("aten.") else exact)

    def _tokenize_eager_op(self, index: int) -> _Tokens:
        op = self._eager.ops[index]
        return _make_tokens(
            op.op if op.dispatched else "", op.values[0] if op.values else None, op.op
        )

    def _place(self, events: list[Event], pairs: Pairs, role: str) -> None:
        """Give each node that needs a place what eager ran between the paired ops around it."""
        ends = [(-1, -1), *pairs, (len(events), len(self._eager.ops))]
        for (i, after), (j, before) in pairwise(ends):
            keys = dict.fromkeys((event.graph, event.node) for event in events[i + 1 : j + 1])
            if keys and i >= 0:  # a node is placed where it begins
                keys.pop((events[i].graph, events[i].node), None)
            unsure = [key for key in keys if self._needs_a_place(key)]
            place = self._find_steps_between(after, before, role) if unsure else []
            for key in unsure:
                is_whole_call = bool(self._nodes[key].subgraphs)
                self._placed[key] += (
                    step for step in place if is_whole_call or not step.enters_module
                )

    def _needs_a_place(self, key: Key) -> bool:
        """Whether the node's paired ops, if it has any, leave its line open.

        They do for one node that stands for a whole function of the user's: its line is the
        caller's. They also do for a `detach`, which many calls run with the same result.
        """
        steps, op = self._aligned.get(key), self._nodes[key].op
        if not steps or "." not in op or op == "aten.detach.default":
            return True
        return len({step.frames for step in steps}) > 1

    def _find_steps_between(self, after: int, before: int, role: str) -> list[Step]:
        """Return the lines and calls that eager ran from one op to a later one."""
        eager = self._eager
        ops = range(max(after, 0), min(before + 1, len(eager.ops)))
        calls = (replace(eager.step_of(op), function="") for op in reversed(ops))
        return [
            step
            for step in (*eager.lines_between(after, before), *calls)
            if role == "joint" or (role == "forward") == step.is_in_models_call
        ]


def _make_tokens(op: str, value: Value | None, function: str) -> _Tokens:
    """Make the tokens of an ATen op or, if `op` is empty, of a `function` that ran none."""
    numbers = value and (value.size, value.norm, value.projections)
    if op:
        # Dynamo runs a collective as its functional form, which is another op.
        kind = "collective" if is_collective(op) and family(op) != "wait_tensor" else op
        # A name alone, as of `item`, must not outweigh an op whose result is the same.
        return _Tokens((op, numbers) if value else object(), (kind, value and value.type.shape))
    if value is None:
        return _Tokens(object(), object())
    return _Tokens((short_name(function), numbers), numbers)


def _align_twice(ours: Sequence[_Tokens], theirs: Sequence[_Tokens]) -> Pairs:
    """Pair indices by the exact tokens, then by the loose ones in each gap that those leave."""
    exact = list(_match_in_order([op.exact for op in ours], [op.exact for op in theirs]))
    pairs = list(exact)
    for (i, j), (k, m) in pairwise([(-1, -1), *exact, (len(ours), len(theirs))]):
        if k > i + 1 and m > j + 1:
            gap = _match_in_order(
                [op.loose for op in ours[i + 1 : k]], [op.loose for op in theirs[j + 1 : m]]
            )
            pairs += [(i + 1 + a, j + 1 + b) for a, b in gap]
    return sorted(pairs)


def _match_in_order(a: list[Hashable], b: list[Hashable]) -> Iterator[tuple[int, int]]:
    """Yield the pairs of indices of a common subsequence, in order."""
    # difflib is quadratic in equal tokens, so it only gets what lies between the equal ends.
    shorter = min(len(a), len(b))
    head = next((i for i in range(shorter) if a[i] != b[i]), shorter)
    tail = next((i for i in range(shorter - head) if a[-1 - i] != b[-1 - i]), shorter - head)
    yield from ((i, i) for i in range(head))
    matcher = SequenceMatcher(
        None, a[head : len(a) - tail], b[head : len(b) - tail], autojunk=False
    )
    for i, j, size in matcher.get_matching_blocks():
        yield from ((head + i + k, head + j + k) for k in range(size))
    yield from ((len(a) - k, len(b) - k) for k in range(tail, 0, -1))
