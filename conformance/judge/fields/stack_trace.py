"""`stack_trace` is present, and its user frames are the lines that were running, outermost first. A
node that calls a partition may have none, or that of a node in the partition.
"""

from collections.abc import Sequence
from itertools import dropwhile

from conformance.data.claims import IndexedStage
from conformance.data.trace import Frame, GraphNode, Step
from conformance.judge.exemptions import (
    COMPILER_MADE,
    NO_EAGER_RUN,
    Exemption,
    is_accumulation,
)
from conformance.judge.field import (
    EVERY_KIND,
    Field,
    LiveNode,
    Script,
    SnapshotText,
    StageKind,
    is_a,
)
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import (
    CORRECT,
    Correct,
    Fault,
    Outcome,
    Subject,
    of_calls,
    with_nested_calls,
)
from conformance.judge.tying.eager_index import line_key
from conformance.judge.tying.tied_stage import TiedStage, once_per_stage


def _read(node: LiveNode) -> dict[str, tuple[Frame, ...]]:
    from conformance.torch_internals.source_files import user_frames

    return {"frames": user_frames(node.meta.get("stack_trace") or "")}


def _show(node: GraphNode) -> str:
    return f"{node.frame.text}  (line {node.frame.line})" if node.frame else ""


def _show_in_snapshot(node: GraphNode, _stage: IndexedStage) -> list[str]:
    return [f"`{node.frame.text}`" if node.frame else "no source line"]


@of_calls
def _judge(subject: Subject, truth: Step) -> Outcome:
    node = subject.node
    if subject.tied.stage.is_truth and "stack_trace" in node.lacks:
        return Fault("missing", "the field", None)
    claimed, true = _list_lines(node.frames), _list_lines(truth.frames)
    if claimed == true:
        return CORRECT
    if true and _list_lines(_drop_frames_of_passes(subject)) == true:
        return Correct(Leniency.PASS_FRAME)
    # Beside those, torch keeps the frames of functions under `annotate_fn`.
    kept = [frame for frame in truth.frames if frame.function == "forward" or frame in node.frames]
    traits: tuple[str, ...] = ("only-forward-frames",) if claimed == _list_lines(kept) else ()
    texts = [frame.text for frame in truth.frames]
    if claimed[-1:] == true[-1:] or (not claimed and _has_no_line_of_its_own(subject)):
        kind = "missing" if set(claimed) < set(true) else "wrong"
        expected, actual = _describe_stack(truth.frames), _describe_stack(node.frames)
        is_tail = node.frames == truth.frames[len(true) - len(claimed) :]
        traits += ("outer-frames", "only-inner-frames") if is_tail else ("outer-frames",)
        return Fault(kind, expected, actual, traits, {"stack_trace": texts})
    kind = "wrong" if _drop_callers(subject, node.frames) else "missing"
    return Fault(
        kind, *_describe_both(truth.frame, node.frame), traits, {"stack_trace": texts[-1:]}
    )


def _drop_frames_of_passes(subject: Subject) -> list[Frame]:
    """Return the node's frames, but for those that a pass has added of functions of its own."""
    node, tied = subject.node, subject.tied
    author = node.authors.get("stack_trace") or node.authors.get("node")
    is_by_pass = tied.stage.culprit or (author and author.culprit and author.culprit.is_users)
    inherited = {frame for parent in tied.parents(subject.graph, node) for frame in parent.frames}
    own = _list_functions_of_model(tied)
    return [
        frame
        for frame in node.frames
        if (frame.file, frame.function) in own or not (is_by_pass or frame in inherited)
    ]


@once_per_stage
def _list_functions_of_model(tied: TiedStage) -> set[tuple[str, str]]:
    """Return the functions that eager ran, and those that the first capture has named."""
    firsts = (first.stage for first in (tied, *tied.ancestors) if not first.ancestors)
    stacks = {node.frames for first in firsts for _, node in first.nodes()}
    stacks |= {step.frames for step in tied.eager.steps}
    return {(frame.file, frame.function) for frames in stacks for frame in frames}


def _judge_nested_call(subject: Subject, inside: list[GraphNode | Step]) -> Outcome:
    """Check that the call's line is on the stack of something inside."""
    frame = subject.node.frame
    if frame is None:
        return Fault("missing", "a line of the graph that it calls", None)
    if any(line_key(frame) in _list_lines(inner.frames) for inner in inside):
        return CORRECT
    return Fault("wrong", "a line of the graph that it calls", frame.text)


def _has_no_line_of_its_own(subject: Subject) -> bool:
    """Whether a node of a subgraph may come from no line of the user's but that of the call."""
    frames = _index_frames_by_subgraph(subject.tied).get(subject.graph.name)
    return any(
        frames and _list_lines(step.frames) == _list_lines(frames) for step in subject.origins.steps
    )


@once_per_stage
def _index_frames_by_subgraph(tied: TiedStage) -> dict[str, tuple[Frame, ...]]:
    found: dict[str, tuple[Frame, ...]] = {}
    for graph, node in tied.stage.nodes():
        if node.kind == "call":
            found |= dict.fromkeys(node.subgraphs, node.frames or found.get(graph.name, ()))
    return found


def _lacks_only_callers(subject: Subject) -> bool:
    """Whether only frames outside the compiled one are absent, and its parents had no more."""
    node, truth = subject.node, subject.truth
    if truth is None or subject.tied.stage.is_truth:
        return False
    if _drop_callers(subject, node.frames) != _drop_callers(subject, truth.frames):
        return False
    parents = subject.tied.parents(subject.graph, node)
    return not parents or any(len(parent.frames) <= len(node.frames) for parent in parents)


def _drop_callers(subject: Subject, frames: Sequence[Frame]) -> list[object]:
    """Return the lines without the callers of the compiled frame, which Dynamo never sees."""
    callers = _list_lines(subject.graph.callers or _find_first_callers(subject.tied))
    return list(dropwhile(callers.__contains__, _list_lines(frames)))


@once_per_stage
def _find_first_callers(tied: TiedStage) -> tuple[Frame, ...]:
    """Return the lines that called the frames which Dynamo compiled for the first stage."""
    first = tied.ancestors[-1].stage.graphs if tied.ancestors else ()
    return tuple({frame: None for graph in first for frame in graph.callers})


def _list_lines(frames: Sequence[Frame]) -> list[object]:
    return list(map(line_key, frames))


def _describe_stack(frames: Sequence[Frame]) -> list[str]:
    return [f"{frame.text} (line {frame.line})" for frame in frames]


def _describe_both(expected: Frame | None, actual: Frame | None) -> tuple[str | None, str | None]:
    """Return the text of both lines, with file and number if the texts are the same."""
    if expected and actual and expected.text == actual.text:
        return (
            f"{expected.text} ({expected.file}:{expected.line})",
            f"{actual.text} ({actual.file}:{actual.line})",
        )
    return expected.text if expected else None, actual.text if actual else None


_EXEMPTIONS = (
    NO_EAGER_RUN,
    Exemption(Leniency.NO_USER_CODE, ("correct",), lambda subject: not subject.node.frames),
    Exemption(
        Leniency.ACCUMULATION,
        ("missing",),
        lambda subject: is_accumulation(subject) and not subject.node.frames,
    ),
    Exemption(Leniency.OUTER_FRAMES, ("missing", "wrong"), _lacks_only_callers),
    *COMPILER_MADE,
)
_SCRIPT = Script(
    read=r"""
frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
actual = [linecache.getline(file, int(line)).strip() for file, line in frames if $is_model_file]
""",
    holds="actual[-len(expected) :] == expected",
    write=r"""
files = [file for file in [*linecache.cache, __file__] if $is_model_file]
lines = ((file, *line) for file in files for line in enumerate(linecache.getlines(file), 1))
frames = {text.strip(): f'File "{file}", line {number}\n' for file, number, text in lines}
node.meta["stack_trace"] = "".join(frames[text] for text in expected)
""",
)

FIELD = Field(
    keys=("stack_trace",),
    authority="torch promises it in the docstring of `Node.stack_trace` (fx/node.py), "
    "and intends it across passes, which copy it",
    due=EVERY_KIND - {StageKind.JOINT_WITHOUT_DYNAMO, StageKind.KERNELS},
    read=_read,
    show=_show,
    judge=with_nested_calls(_judge, _judge_nested_call),
    types={"stack_trace": is_a(str)},
    exemptions=_EXEMPTIONS,
    picks_origin=True,
    snapshot=SnapshotText(_show_in_snapshot, position=1, in_heading=True),
    scripts={"stack_trace": _SCRIPT},
)
