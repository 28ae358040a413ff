"""Names, paths and single findings in words, for every view that shows them."""

import os
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from conformance.data.pipelines import PASS_PREFIX, in_order
from conformance.data.results import (
    UNJUDGED,
    Cell,
    Finding,
    Harm,
    Rating,
    Report,
    Status,
    Unexcused,
    unchecked,
)
from conformance.data.trace import UNMEASURED, Culprit, Frame
from conformance.report.stacks import LEGEND, merge_stacks

# Control characters, and the marks that reorder text or that XML forbids.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_INSTALLED_IN_TEXT = re.compile(r"(?<![^\s\"'(])/[^\s\"']*/(?:site|dist)-packages/")
_LINES_PER_VALUE = 12
LOG_WIDTH = 200  # where there is no terminal to say
_LABEL = re.compile(r" *(?:(?=[a-z ]{2,8}:)[a-z: ]{9} )?")  # a line's indent, and what `label` adds
_COPIED = re.compile(r" *(rerun|culprit|source|caller|also|patch|File)\b")  # a command or a path
_INDUCTORS_STAGES = ("pre_grad", "post_grad")
# What torch offers to passes for replacing a pattern.
_REWRITERS = ("torch/fx/subgraph_rewriter.py", "torch/_inductor/pattern_matcher.py")
_NOT_EXCUSED: dict[Unexcused | None, str] = {
    "strict": "with --strict, known defects fail too",
    "numbers": "wrong numbers fail even if the defect is known",
    "pass": "it fails because it happens in your own code",
    "annotation": "it fails because the annotation is yours",
    "only": "it fails because --only names this field",
    None: "it fails because the numbers are further off than its entry allows",
}
_EVENTS = {  # by check and kind
    ("capture", "raised"): "an error was raised",
    ("capture", "empty"): "nothing was captured",
    ("capture", "accepted"): "the expected error was not raised",
    ("capture", UNJUDGED): "too little could be checked",
    ("outputs", UNJUDGED): "the results could not be compared",
    ("census", "unlisted"): "a key of node.meta has no rule",
}
_RELOADED = "every export pipeline also saves the program, loads it and runs it, as `reloaded`"
HARM_IN_WORDS: dict[Harm, str] = {
    "wrong-results": "results are silently wrong",
    "breaks": "torch raises, or a tool that reads the metadata goes wrong",
    "misleads": "a person is sent to the wrong line, or to none",
    "none-shown": "no reader has been shown to go wrong",
}


def spell_out(text: str) -> str:
    """Spell out the characters that a terminal would obey, such as `\\x1b`."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def flatten(text: str) -> str:
    """Like `spell_out`, but also spell out line breaks and tabs, as for a cell of a table."""
    return spell_out(text).replace("\n", "\\n").replace("\t", "\\t")


def split_lines(text: str) -> list[str]:
    """Split text at line ends only. `splitlines` would also split at a form feed or the like."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def indent(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def wrap(text: str, width: int = LOG_WIDTH) -> str:
    """Wrap the lines that are too long, but no path, command or `code` that a user may copy."""
    lines = []
    for line in text.split("\n"):
        if len(line) <= width or _COPIED.match(line):
            lines.append(line)
            continue
        margin = _LABEL.match(line)
        lines += textwrap.wrap(
            re.sub("`[^`]{1,80}`", lambda code: code[0].replace(" ", "\0"), line),
            width,
            subsequent_indent=" " * ((margin and margin.end()) or 2),
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join(lines).replace("\0", " ")


def label(name: str, value: str) -> list[str]:
    """Return the first lines of `name: value`, with the value in an aligned column."""
    return split_lines(f"{name + ':':<9} {value}")[:_LINES_PER_VALUE]


def format_count(count: int, noun: str) -> str:
    stem = re.sub(r"(?<=[^aeiou])y$", "i", noun)
    return f"1 {noun}" if count == 1 else f"{count} {stem}{'es' if stem[-1] in 'isx' else 's'}"


def join_names(names: Iterable[str | None], limit: int | None = 4) -> str:
    """Join the first few different names, and say how many more there are."""
    unique = list(dict.fromkeys(filter(None, names)))
    shown = unique[:limit]
    more = f" and {len(unique) - len(shown)} more" if shown != unique else ""
    return ", ".join(shown) + more


def join_words(words: Iterable[str], limit: int = 6) -> str:
    """Join words for a sentence: `a, b and c`, or `a, b and 3 more`."""
    *others, last = every = list(words)
    if len(every) > limit:
        return join_names(every, limit)
    return f"{', '.join(others)} and {last}" if others else last


def name_cells(cells: Iterable[Cell], limit: int | None = 4) -> str:
    """Name cells by case, as in `a [dynamo, inductor], b [dynamo] and 2 more`."""
    pipelines = defaultdict(list)
    for cell in cells:
        pipelines[cell.case].append(cell.pipeline)
    named = (f"{case} [{', '.join(in_order(names))}]" for case, names in pipelines.items())
    return join_names(named, limit)


def is_installed(file: str) -> bool:
    return bool(_INSTALLED.match(file))


def shorten_path(file: str) -> str:
    """Shorten a path in site-packages or in the current folder. Any other stays whole."""
    return _INSTALLED.sub("", file).removeprefix(f"{Path.cwd()}{os.sep}")


def shorten_paths(text: str) -> str:
    """Shorten every path in a text, as `shorten_path` does."""
    here = re.escape(f"{Path.cwd()}{os.sep}")
    return re.sub(rf"(?<![^\s\"'(]){here}", "", _INSTALLED_IN_TEXT.sub("", text))


def format_value(value: object) -> str:
    return "nothing" if value is None else value if isinstance(value, str) else repr(value)


def format_culprit(culprit: Culprit) -> str:
    if not culprit.file:  # it is not written in Python
        return culprit.function
    return str(replace(culprit, file=shorten_path(culprit.file)))


def format_source(finding: Finding) -> str:
    where = f"  ({shorten_path(finding.file)}:{finding.line})" if finding.file else ""
    return f"{finding.source}{where}"


def format_frame(frame: Frame) -> str:
    return f"{frame.text}  ({shorten_path(frame.file)}:{frame.line})"


def locate_frame(frame: Frame) -> str:
    """Say where a frame is, as in `model.py:12 in forward`, as far as that is known."""
    line = f"line {frame.line}" if frame.line else ""
    place = f"{shorten_path(frame.file)}:{frame.line}" if frame.file else line
    return f"{place} in {frame.function}" if frame.function else place


def name_check(finding: Finding) -> str:
    return f"{finding.check} ({finding.field})" if finding.field else finding.check


def name_event(check: str, kind: str) -> str:
    """Say what a check has found, as in `stack_trace missing` or `an error was raised`."""
    return _EVENTS.get((check, kind), f"{check} {kind}")


def describe_finding(finding: Finding) -> str:
    """Describe a finding in a line, as in `annotations missing at joint on aten.mm.default`."""
    words = [
        name_event(name_check(finding), finding.kind),
        f"at {finding.stage}" if finding.stage else "",
        f"on {finding.op}" if finding.op else "",
        mention_pass(finding),
    ]
    return " ".join(filter(None, words))


def name_pass(finding: Finding) -> str:
    """Name the pass that brought a finding, and say whose it is, as in `your pass add_to_mul`.

    The hooks that record a pass's name are Inductor's, but anybody's pass can go through them.
    """
    name, stage = finding.inductor_pass or "", finding.stage or ""
    file = finding.culprit.file if finding.culprit else ""
    if stage.startswith(PASS_PREFIX):
        return f"your pass {stage.removeprefix(PASS_PREFIX)}"
    if "_custom_" in name or Path(file).is_absolute():  # such as `post_grad_custom_post_pass`
        return f"your pass {name}"
    if stage in _INDUCTORS_STAGES or file.startswith("torch/_inductor/fx_passes/"):
        return f"Inductor pass {name}"
    return f"your pass {name}" if file in _REWRITERS else f"pass {name}"


def mention_pass(finding: Finding) -> str:
    pattern = f", pattern {finding.pattern}" if finding.pattern else ""
    return f"({name_pass(finding)}{pattern})" if finding.inductor_pass else ""


def list_origin(finding: Finding, summary: str = "") -> Iterator[tuple[str, str]]:
    """Yield the label and the text of a finding's culprit and known defect, which has `summary`."""
    if finding.culprit:
        yield "culprit", format_culprit(finding.culprit)
    if finding.cause:
        why = _NOT_EXCUSED["strict" if finding.strict else finding.unexcused]
        yield "cause", f"the known defect {finding.cause}; {why}"
    if summary:
        yield "defect", summary


def list_rating(rating: Rating | None) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of a known defect's harm, and of torch's reason for it."""
    if rating and rating.harm:
        yield "harm", f"{rating.harm} ({HARM_IN_WORDS[rating.harm]})"
    if rating and rating.design:
        yield "design", rating.design


def list_ways_out(rating: Rating | None) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of a known defect's workaround and patch."""
    if rating and rating.workaround:
        yield "avoid", rating.workaround
    if rating and rating.patch:
        fits = f", for torch {rating.patch_fits}" if rating.patch_fits else ""
        yield "patch", f"fx-conformance's {rating.patch}{fits}"


def list_evidence(finding: Finding, *, values: bool) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of a finding's source line; with `values`, of its two too."""
    if (finding.kind, finding.stage) == ("raised", "reloaded"):  # the user asked for no save
        yield "stage", _RELOADED
    if finding.source:
        yield "source", format_source(finding)
    own_frames = [frame for frame in finding.stack if not is_installed(frame.file)]
    if own_frames and is_installed(finding.file or ""):  # such as a library's decorator
        yield "caller", format_frame(own_frames[-1])
    if values and finding.check not in ("snapshot", "known_defect"):
        yield "expected", format_value(finding.expected)
        yield "actual", format_value(finding.actual)
    if finding.size is not None and finding.size < UNMEASURED:
        yield "error", f"{finding.size:.2g}, relative to the size of eager's elements"


def list_details(finding: Finding) -> Iterator[str]:
    """Yield the lines under a finding's headline: its message, its origin and its evidence."""
    yield from split_lines(finding.message)
    # Two single lines read best as they are.
    stack = merge_stacks(finding, {}) if isinstance(finding.expected, list) else []
    for name, value in (*list_origin(finding), *list_evidence(finding, values=not stack)):
        yield from label(name, value)
    if stack:
        yield from label("frames", LEGEND)
    for sign, frame in stack:
        place = locate_frame(frame)
        yield f"  {sign} {frame.text}" + (f"  ({place})" if place else "")


def list_defects(cell: Cell) -> list[str]:
    """Return the slugs of the known defects that explain the cell's findings, `--strict` or not."""
    return sorted({finding.defect for finding in cell.findings if finding.defect})


def format_totals(report: Report) -> str:
    """Write a summary's last line: the cells by status, the torch and the device."""
    counts = Counter(cell.status for cell in report.cells)
    text = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
    environment = report.environment
    partial = " (partial: the run was stopped)" if report.partial else ""
    partial += " (fails: something was not checked)" if unchecked(report) else ""
    where = f"torch {environment.torch_text}, {environment.device_text}"
    return f"{text or 'no cell ran'} on {where}{partial}"
