"""Findings and totals in words, for every view that shows them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from conformance.data.pipelines import PASS_PREFIX, in_order
from conformance.data.results import Cell, Finding, Report, Status, unchecked
from conformance.data.trace import UNMEASURED, Culprit
from conformance.report.causes import Cause, by_cause
from conformance.report.distinct import told_apart
from conformance.report.paths import is_installed, short_path, with_short_paths
from conformance.report.stacks import LEGEND, frame_place, stack_difference

# Control characters, and the marks that reorder text or that XML forbids.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_SHOWN_PER_CELL = 8
_LINES_PER_VALUE = 12
_PLACES_SHOWN = 2  # per cause, besides the one that is shown in full
_INDUCTORS_STAGES = ("pre_grad", "post_grad")
# What torch offers to passes for replacing a pattern.
_REWRITERS = ("torch/fx/subgraph_rewriter.py", "torch/_inductor/pattern_matcher.py")


def literal(text: str) -> str:
    """Spell out the characters that a terminal would obey, such as `\\x1b`."""
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Like `literal`, but also spell out line breaks and tabs, as for a cell of a table."""
    return literal(text).replace("\n", "\\n").replace("\t", "\\t")


def lines_of(text: str) -> list[str]:
    """Split text at line ends only. `splitlines` would also split at a form feed or the like."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def value_text(value: object) -> str:
    return "nothing" if value is None else value if isinstance(value, str) else repr(value)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def names_text(names: Iterable[str | None], limit: int | None = 4) -> str:
    """Join the first few different names, and say how many more there are."""
    unique = list(dict.fromkeys(filter(None, names)))
    shown = unique[:limit]
    more = f" and {len(unique) - len(shown)} more" if shown != unique else ""
    return ", ".join(shown) + more


def cells_text(cells: Iterable[Cell], limit: int | None = 4) -> str:
    """Name cells by case, as in `a [dynamo, inductor], b [dynamo] and 2 more`."""
    pipelines = defaultdict(list)
    for cell in cells:
        pipelines[cell.case].append(cell.pipeline)
    return names_text(
        (f"{case} [{', '.join(in_order(of))}]" for case, of in pipelines.items()), limit
    )


def check_text(finding: Finding) -> str:
    return f"{finding.check} ({finding.field})" if finding.field else finding.check


def headline(finding: Finding) -> str:
    """Describe a finding in a line, as in `annotations missing at joint on aten.mm.default`."""
    words = [
        f"{check_text(finding)} {finding.kind}",
        f"at {finding.stage}" if finding.stage else "",
        f"on {finding.op}" if finding.op else "",
        _pass_text(finding),
    ]
    return " ".join(filter(None, words))


def pass_name(finding: Finding) -> str:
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


def _pass_text(finding: Finding) -> str:
    pattern = f", pattern {finding.pattern}" if finding.pattern else ""
    return f"({pass_name(finding)}{pattern})" if finding.inductor_pass else ""


def cause_headline(findings: Sequence[Finding]) -> str:
    """Describe a cause in a line, as in `annotations missing; source_fn wrong at post_grad`."""
    if _are_alike(findings):
        return headline(replace(findings[0], op=names_text((each.op for each in findings), 2)))
    kinds = defaultdict(set)
    for each in findings:
        kinds[check_text(each)].add(each.kind)
    checks = defaultdict(list)
    for check, its_kinds in sorted(kinds.items()):
        checks[" or ".join(sorted(its_kinds))].append(check)
    broken = "; ".join(f"{', '.join(names)} {kind}" for kind, names in checks.items())
    stages = names_text(each.stage for each in findings)
    words = [broken, f"at {stages}" if stages else "", _pass_text(findings[0])]
    return " ".join(filter(None, words))


def cause_titles(groups: Sequence[Sequence[Finding]], cases: Sequence[str] = ()) -> list[str]:
    """Give each cause a title that no other has: its headline, its defect, and what sets it apart.

    `cases` names the cases of each cause, where there are several.
    """
    firsts = [group[0] for group in groups]
    titles = [
        cause_headline(group) + (f" [{group[0].defect}]" if group[0].defect else "")
        for group in groups
    ]
    return told_apart(
        titles,
        [str(each.actual) if each.kind == "raised" else "" for each in firsts],
        [f"by {each.culprit.function}" if each.culprit else "" for each in firsts],
        cases,
        [each.message for each in firsts],
        [each.inductor_pass or "" for each in firsts],
        [short_path(each.culprit.file) if each.culprit else "" for each in firsts],
    )


def report_titles(causes: Sequence[Cause]) -> list[str]:
    """Give each of a report's causes a title that no other has."""
    cases = [f"in {names_text((cell.case for cell in each.cells), 1)}" for each in causes]
    return cause_titles([each.findings for each in causes], cases)


def _are_alike(findings: Sequence[Finding]) -> bool:
    return len({(each.check, each.field, each.kind, each.stage) for each in findings}) == 1


def culprit_text(culprit: Culprit) -> str:
    if not culprit.file:  # it is not written in Python
        return culprit.function
    return str(replace(culprit, file=short_path(culprit.file)))


def source_text(finding: Finding) -> str:
    where = f"  ({short_path(finding.file)}:{finding.line})" if finding.file else ""
    return f"{finding.source}{where}"


def finding_facts(finding: Finding, *, values: bool) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each fact that a finding has; with `values`, its two too."""
    if finding.culprit:
        yield "culprit", culprit_text(finding.culprit)
    if finding.source:
        yield "source", source_text(finding)
    own_frames = [frame for frame in finding.stack if not is_installed(frame.file)]
    if own_frames and is_installed(finding.file or ""):  # such as a library's decorator
        caller = own_frames[-1]
        yield "caller", f"{caller.text}  ({short_path(caller.file)}:{caller.line})"
    if values and finding.check not in ("snapshot", "known_defect"):
        yield "expected", value_text(finding.expected)
        yield "actual", value_text(finding.actual)
    if finding.size is not None and finding.size < UNMEASURED:
        yield "error", f"{finding.size:.2g} of the size of eager's elements"
    if finding.strict:
        yield "cause", f"the known defect {finding.cause}, which --strict does not excuse"
    elif finding.cause:
        yield "cause", f"the known defect {finding.cause}, which does not excuse these numbers"


def labelled(name: str, value: str) -> list[str]:
    """Return the first lines of `name: value`, with the value in an aligned column."""
    return lines_of(f"{name + ':':<9} {value}")[:_LINES_PER_VALUE]


def details(finding: Finding) -> Iterator[str]:
    """Yield the lines under a finding's headline: its message and its facts."""
    yield from lines_of(finding.message)
    # Two single lines read best as they are.
    stack = stack_difference(finding, {}) if isinstance(finding.expected, list) else []
    for name, value in finding_facts(finding, values=not stack):
        yield from labelled(name, value)
    if stack:
        yield from labelled("frames", LEGEND)
    for sign, frame in stack:
        place = frame_place(frame)
        yield f"  {sign} {frame.text}" + (f"  ({place})" if place else "")


def cause_details(findings: Sequence[Finding]) -> Iterator[str]:
    """Yield the culprit, the first finding as an example, and the places of some others."""
    first = findings[0]
    if first.culprit:
        yield from labelled("culprit", culprit_text(first.culprit))
    if not _are_alike(findings):
        yield from labelled("example", headline(replace(first, inductor_pass=None)))
    yield from details(replace(first, culprit=None))
    places = [
        each for each in dict.fromkeys(map(_place, findings)) if each and each != _place(first)
    ]
    for place in places[:_PLACES_SHOWN]:
        yield from labelled("also", place)
    if len(places) > _PLACES_SHOWN:
        yield f"and {counted(len(places) - _PLACES_SHOWN, 'more place')}"


def _place(finding: Finding) -> str:
    if finding.source:
        return f"{finding.op} from {source_text(finding)}"
    return finding.op or finding.message


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def findings_text(findings: Sequence[Finding], limit: int | None = None) -> list[str]:
    """Describe the findings of one cell by cause, for at most `limit` causes."""
    groups = by_cause(findings)
    lines = []
    for group, title in zip(groups[:limit], cause_titles(groups), strict=False):
        count = f" ({len(group)} findings)" if len(group) > 1 else ""
        lines += [title + count, *indented(cause_details(group))]
    if hidden := sum(map(len, groups[limit:] if limit else [])):
        lines.append(f"and {hidden} more findings, which --json and --html hold")
    return lines


def reason_lines(cell: Cell) -> list[str]:
    return lines_of(with_short_paths(cell.reason or ""))


def output_and_rerun(cell: Cell) -> Iterator[str]:
    """Yield the end of what a bad cell printed, and the command that runs it again."""
    if cell.output.strip():
        yield "its last output:"
        yield from indented(lines_of(cell.output.strip())[-15:])
    if cell.rerun:
        yield f"rerun: {cell.rerun}"


def failure_text(cell: Cell) -> str:
    """Describe a cell that failed or broke: its reason, its new findings and its output."""
    new_first = sorted(cell.unexplained, key=lambda each: each.strict)
    findings = findings_text(new_first, _SHOWN_PER_CELL)
    return literal("\n".join([*reason_lines(cell), *findings, *output_and_rerun(cell)]))


def known_slugs(cell: Cell) -> list[str]:
    """Return the known defects that explain the cell's findings, with `--strict` too."""
    return sorted({finding.defect for finding in cell.findings if finding.defect})


def totals(report: Report) -> str:
    """Write a summary's last line: the cells by status, the torch and the device."""
    counts = Counter(cell.status for cell in report.cells)
    text = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
    environment = report.environment
    partial = " (partial: the run was stopped)" if report.partial else ""
    partial += " (not green: something was not checked)" if unchecked(report) else ""
    where = f"torch {environment.torch_text}, {environment.device_text}"
    return f"{text or 'no cell ran'} on {where}{partial}"
