"""The summary of a report as one list of sections, which every view writes in its own way.

To add a topic, write a function that yields its sections, and name it in `_TOPICS`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

from conformance.data.annotations import MODULE_LABEL
from conformance.data.pipelines import CHECK_PASS
from conformance.data.results import UNJUDGED, Cell, Report, Status, unchecked
from conformance.judge.census import CENSUS, OWN_KEYS
from conformance.judge.fields import all_fields
from conformance.judge.leniencies import describe_leniency
from conformance.report.causes import find_causes, group_broken_cells
from conformance.report.fixes import fix_lines, regression_lines
from conformance.report.losses import count_losses
from conformance.report.problems import (
    count_findings,
    describe_cause,
    describe_ending,
    describe_findings,
    split_reason,
    title_causes,
)
from conformance.report.tables import (
    Table,
    count_nodes,
    find_annotation_keys,
    list_tallies,
    tabulate_fields,
    tabulate_statuses,
)
from conformance.report.wording import (
    flatten,
    format_count,
    format_totals,
    indent,
    join_names,
    join_words,
    label,
    list_rating,
    list_ways_out,
    name_cells,
    spell_out,
    wrap,
)

_CAUSES_WITH_EXAMPLES = 20  # a changed torch can change every snapshot in its own way
_CASES_NAMED = 6
_DRIFT_LINES = 20  # for one cell
_SAID_FIRST = ("fixed", "reduced")  # the kinds of drift that `fix_lines` covers
_NOUNS = {"nodes": "stage", "results": "result", "defect": "pinned defect"}  # by `AccountItem.what`
_PARTS_OF_A_STAGE = ("nodes", "results", "gradients", "writes", "sharing")
_WHAT_A_WATCH_MISSES = (
    "Nothing was run in eager. `conformance audit` does that, so it also finds wrong numbers and "
    "faults in the first graph."
)
_ONLY_OUR_LABEL = f"The audit added an annotation of its own, {MODULE_LABEL}, and checked that."
_NOT_RECORDED = (
    "Non-strict export records annotations only under fx.traceback.preserve_node_meta()."
)
_TRACKING_IS_OFF = "To check Inductor's from_node and kernel mappings, set INDUCTOR_PROVENANCE=1."


@dataclass(frozen=True)
class Section:
    """One thing that a summary says. Its heading is understood without the rest."""

    kind: Literal["alert", "news", "cause", "error", "table", "fact"]
    heading: Sequence[str]
    lines: Sequence[str] = ()
    more: Sequence[str] = ()  # shown with -v, and folded on a page
    table: Table | None = None  # likewise

    def list_lines(self, verbose: bool) -> list[str]:
        return [*self.lines, *(self.more if verbose else ())]


def summarize(report: Report) -> list[Section]:
    """Return the sections of a report's summary, the most urgent first."""
    return [section for topic in _TOPICS for section in topic(report)]


def format_sections(sections: Iterable[Section], *, verbose: bool) -> str:
    """Write sections as plain text, without their tables."""
    lines = []
    for section in (section for section in sections if not section.table):
        lines += [*section.heading, *indent(section.list_lines(verbose))]
        lines += [] if section.kind == "fact" else [""]
    return wrap(spell_out("\n".join(lines)))


def format_summary(report: Report, *, verbose: bool = False) -> str:
    """Write the whole summary as plain text."""
    sections = [*summarize(report), _state(format_totals(report))]
    return format_sections(sections, verbose=verbose)


def _state(heading: str, more: Sequence[str] = ()) -> Section:
    return Section("fact", [heading], more=more)


def _state_all(report: Report, lines: Sequence[str]) -> list[Section]:
    """State these facts. A suite has many of them, so there all but the first are folded."""
    if report.audited or len(lines) < 2:
        return [_state(line) for line in lines]
    return [_state(f"{flatten(lines[0])} (and {len(lines) - 1} more)", lines[1:])]


# What is red.


def _warn_of_wrong_numbers(report: Report) -> Iterator[Section]:
    cases = defaultdict(list)
    for cell in report.cells:
        for finding in cell.unexplained:
            if finding.size is not None:
                cases[finding.check, finding.cause].append(cell.case)
    is_one_model = len({cell.case for cell in report.cells}) == 1
    for (check, cause), names in cases.items():
        whose = f"This model's {check}" if is_one_model else f"The {check} of {join_names(names)}"
        by = f", by the known defect {cause}" if cause else ""
        yield Section("alert", [f"{whose} are wrong{by}."])


def _warn_of_unchecked(report: Report) -> Iterator[Section]:
    nothing = ["the program compiled nothing"] if report.watched and not report.cells else []
    for reason in (*unchecked(report), *nothing):
        yield Section("alert", [f"NOT CHECKED: {reason}"])


def _compare_with_records(report: Report) -> Iterator[Section]:
    yield from (Section("alert", [line]) for line in regression_lines(report))
    yield from (Section("news", [line]) for line in fix_lines(report))


def _count_failures(report: Report) -> Iterator[Section]:
    sizes = defaultdict(list)
    for cause in find_causes(report):
        if not cause.known:
            name = "Failures from known defects" if cause.findings[0].cause else "New findings"
            sizes[name].append(len(cause.findings))
    if lines := [
        f"{name}: {sum(n)}, from {format_count(len(n), 'cause')}" for name, n in sizes.items()
    ]:
        yield Section("news", lines)


def _explain_causes(report: Report) -> Iterator[Section]:
    causes = [cause for cause in find_causes(report) if not cause.known]
    for index, (cause, title) in enumerate(zip(causes, title_causes(causes), strict=True)):
        first = cause.findings[0]
        title = f"{title} ({count_findings(cause)})"
        if (first.check, first.kind) == ("known_defect", "vanished"):  # other cells may show it
            title = f"the entry {first.expected} is out of date"
        heading, example = describe_cause(cause, title, report.defects, report.ratings)
        cells = label("cells", name_cells(cause.cells, _CASES_NAMED))
        rerun, every = [*describe_ending(cause.cells[0])], _list_all_cells(cause.cells)
        if index < _CAUSES_WITH_EXAMPLES:
            yield Section("cause", heading, [*example, *cells, *rerun], every)
        else:
            yield Section("cause", heading, cells, [*example, *rerun, *every])


def _explain_errors(report: Report) -> Iterator[Section]:
    for cells in group_broken_cells(report):
        heading = f"{cells[0].status.upper()} {name_cells(cells, _CASES_NAMED)}"
        lines = [*split_reason(cells[0]), *describe_ending(cells[0])]
        yield Section("error", [heading], lines, _list_all_cells(cells))


def _list_all_cells(cells: Sequence[Cell]) -> list[str]:
    """Name each case on a line, if there are too many to be named on one."""
    by_case = defaultdict(list)
    for cell in cells:
        by_case[cell.case].append(cell)
    lines = [name_cells(its_cells) for its_cells in by_case.values()]
    return ["all cells:", *indent(lines)] if len(lines) > _CASES_NAMED else []


def _offer_to_accept(report: Report) -> Iterator[Section]:
    failing = [finding for cell in report.cells for finding in cell.unexplained]
    is_strict = any(finding.strict for finding in failing)  # a strict audit accepts nothing
    if report.audited and not is_strict and any(finding.kind != UNJUDGED for finding in failing):
        yield _state(
            "To accept these findings, run once with --known FILE --accept, and keep "
            "--known FILE from then on. In Python, those are known=FILE and accept=True."
        )


# What does not fail.


def _tabulate(report: Report) -> Iterator[Section]:
    for table in (tabulate_statuses(report), tabulate_fields(report)):
        if table.rows:
            yield Section("table", [table.title], table=table)


def _count_known_losses(report: Report) -> Iterator[Section]:
    more = []
    causes = [cause for cause in find_causes(report) if cause.known]
    for cause in causes:
        rating = report.ratings.get(str(cause.known))
        root = f", caused by {rating.root}" if rating and rating.root != cause.known else ""
        more.append(f"{cause.known} ({count_findings(cause)}){root}")
        losses = f"It affects {join_words(count_losses(cause.by_cell))}."
        more += indent(filter(None, [report.defects.get(str(cause.known)), losses]))
        for name, text in (*list_rating(rating), *list_ways_out(rating)):
            more += indent(label(name, text))
    if causes:
        found = [(cell, [f for f in cell.findings if f.known]) for cell in report.cells]
        slugs = join_names((cause.known for cause in causes), 1)
        yield _state(f"Known defects affect {join_words(count_losses(found), 3)} ({slugs}).", more)


def _count_left_out(report: Report) -> Iterator[Section]:
    """Say what `--only` left out. A key that has no rule has a note of its own."""
    if report.only:
        found = [
            (cell, [finding for finding in cell.ignored if finding.check not in (CENSUS, OWN_KEYS)])
            for cell in report.cells
        ]
        if losses := count_losses(found):
            option = f"--only {','.join(report.only)}"
            yield _state(f"{option} ignored faults in {join_words(losses)}.", losses[6:])


def _list_outside_boundary(report: Report) -> Iterator[Section]:
    """Name the nodes that a split by an annotation could not place, in each cell's last graphs."""
    for key, cell in product(report.boundary, report.cells):
        stage = next((stage for stage in reversed(cell.stages) if stage.graphs), None)
        calls = [node for _, node in stage.nodes() if node.kind == "call"] if stage else []
        if stage and (bare := [node for node in calls if key not in node.annotation]):
            count, names = format_count(len(bare), "node"), join_names(n.name for n in bare)
            where = f"{stage.name} in {name_cells([cell])}"
            more = [
                f"{n.name}: {n.op}" + (f", from {n.frame.text}" if n.frame else "") for n in bare
            ]
            yield _state(f"{key} has no value on {count} of {where}: {names}.", more)


def _list_unsupported(report: Report) -> list[Section]:
    by_reason = defaultdict(list)
    for cell in report.cells:
        if cell.reason and cell.status is not Status.ERROR:
            by_reason[cell.reason].append(cell)
    lines = [f"Unsupported: {name_cells(cells, 1)}: {why}" for why, cells in by_reason.items()]
    return _state_all(report, lines)


def _list_drift(report: Report) -> Iterator[Section]:
    """Name the cells that differ from their records, and are allowed to."""
    drifted = [c for c in report.cells if any(f.kind not in _SAID_FIRST for f in c.drift)]
    more = []
    for cell in drifted:
        lines = [*describe_findings(cell, cell.drift, report.defects, report.ratings)]
        more += [name_cells([cell]), *indent(lines[:_DRIFT_LINES])]
    if drifted:
        yield _state(
            f"DRIFT {name_cells(drifted)}: differs from what was recorded for another torch", more
        )


def _list_notes(report: Report) -> list[Section]:
    remarks = (f"Note on {name_cells([c])}: {c.remark}" for c in report.cells if c.remark)
    return [*(_state(f"Note: {note}") for note in report.notes), *_state_all(report, [*remarks])]


# How much was checked.


def _list_cells(report: Report) -> Iterator[Section]:
    if report.watched and report.cells:
        verdicts = [f"{name_cells([cell])} {cell.status}" for cell in report.cells]
        yield _state(f"Cells: {join_names(verdicts, 2)}", verdicts[2:])
    elif report.audited and report.cells:
        yield _state("Pipelines: " + ", ".join(f"{c.pipeline} {c.status}" for c in report.cells))


def _count_checked(report: Report) -> Iterator[Section]:
    """Count the stages, results and passes that were checked, and say why others were skipped."""
    checked: Counter[str] = Counter()
    skipped = defaultdict(list)
    for cell in report.cells:
        for item in (item for item in cell.account if item.what != "field"):
            if item.state == "checked":
                checked[_NOUNS.get(item.what, item.what)] += 1
            else:
                skipped[item.what, item.why].append((cell, item.name))
    lines = []
    for (what, why), places in skipped.items():
        names = join_names(name for _, name in places)
        thing = f"the {what} of {names}" if what in _PARTS_OF_A_STAGE else f"the {what} {names}"
        lines.append(f"Did not check {thing} in {name_cells((c for c, _ in places), 1)}: {why}")
    counts = [format_count(count, noun) for noun, count in checked.most_common()]
    against = " against the first graph, without comparing numbers" if report.watched else ""
    done = f"Checked {join_words(counts, len(counts)) + against if counts else 'nothing'}."
    if lines and not report.audited:
        skips = format_count(sum(map(len, skipped.values())), "check")
        yield _state(f"{done} Skipped {skips}.", lines)
    elif lines or checked:
        yield _state(done, [_WHAT_A_WATCH_MISSES] if report.watched else [])
        yield from map(_state, lines)


def count_matches(report: Report) -> Iterator[Section]:
    """Count the call nodes by how their true metadata is known, and what was let pass."""
    coverages = [coverage for cell in report.cells for coverage in cell.coverage]
    counts, guessed = count_nodes(report), sum(stage.guessed or 0 for stage in coverages)
    truth = "a node of the first graph" if report.watched else "an eager op"
    is_older = any(stage.guessed is None for stage in coverages)
    how = "exactly or by a guess" if is_older else "exactly"
    parts = {
        f"matched to {truth} {how}": counts["tied"] - guessed,
        "matched by a guess": guessed,
        "checked by their source line only": counts["by_line"],
        "exempt": counts["exempt"],
        "not checked": counts["unjudged"],
    }
    exempt: Counter[str] = Counter()
    for _, _, tally in list_tallies(report):
        exempt.update(tally.exempt)
    lenient = sum((Counter(stage.leniencies) for stage in coverages), Counter[str]())
    more = [
        f"{format_count(count, noun)} {verb}: {describe_leniency(name)}"
        for noun, verb, tally in (("field", "exempt", exempt), ("node", "let pass", lenient))
        for name, count in tally.most_common()
    ]
    if counts.total():
        shares = ", ".join(f"{count} {words}" for words, count in parts.items() if count)
        yield _state(f"{format_count(counts.total(), 'call node')}: {shares}.", more)


def _list_unchecked_fields(report: Report) -> Iterator[Section]:
    unjudged: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for _, rule, tally in list_tallies(report):
        unjudged[rule] += tally.unjudged
        total[rule] += tally.correct + tally.faulty + tally.unjudged + sum(tally.exempt.values())
    absent = dict(_find_absent_fields(report))
    parts = [f"{_name_rule(r)} on {n} of {total[r]} nodes" for r, n in (+unjudged).most_common()]
    if parts := [*absent, *parts]:
        more = [*parts[4:], *filter(None, absent.values())]
        yield _state(f"Could not check {join_words(parts, 4)}.", more)


def _find_absent_fields(report: Report) -> Iterator[tuple[str, str]]:
    """Yield each field that the user's graphs do not have at all, and how to get it."""
    cells = [cell for cell in report.cells if report.audited and cell.coverage]
    keys = set().union(*map(find_annotation_keys, cells))
    if cells and not keys - {MODULE_LABEL}:
        pipelines = {cell.pipeline for cell in cells if report.watched}
        if CHECK_PASS in pipelines:  # its one graph may well be a plain export's
            yield "your annotations (none found; export under preserve_node_meta())", ""
        else:
            is_nonstrict = "export_nonstrict" in pipelines
            hint = _ONLY_OUR_LABEL if keys else _NOT_RECORDED if is_nonstrict else ""
            yield "your annotations (none found)", hint
    if report.watched and any(map(_lacks_provenance, cells)):
        yield "from_node (tracking is off)", _TRACKING_IS_OFF


def _lacks_provenance(cell: Cell) -> bool:
    lowered = {stage.name for stage in cell.stages if "inductor:post_grad" in stage.repeats}
    return any(c.stage in lowered and "provenance" not in c.fields for c in cell.coverage)


def _name_rule(rule: str) -> str:
    """Name a rule with the key of `meta` that it judges, as in `value_meta (val)`."""
    keys = all_fields()[rule].keys if rule in all_fields() else ()
    return f"{rule} ({keys[0]})" if keys and not keys[0].startswith(rule) else rule


def _list_uncaptured(report: Report) -> list[Section]:
    by_share = defaultdict(list)
    for cell in report.cells:
        if cell.captured_ops not in (None, cell.eager_ops):
            by_share[cell.case, cell.captured_ops, cell.eager_ops].append(cell)
    lines = [
        f"Partly captured: the graphs of {name_cells(cells)} hold {held} of the {ran} eager ops"
        for (_, held, ran), cells in by_share.items()
    ]
    return _state_all(report, lines)


_TOPICS: tuple[Callable[[Report], Iterable[Section]], ...] = (
    _warn_of_wrong_numbers,
    _warn_of_unchecked,
    _compare_with_records,
    _count_failures,
    _explain_causes,
    _explain_errors,
    _offer_to_accept,
    _tabulate,
    _count_known_losses,
    _count_left_out,
    _list_outside_boundary,
    _list_unsupported,
    _list_drift,
    _list_notes,
    _list_cells,
    _count_checked,
    count_matches,
    _list_unchecked_fields,
    _list_uncaptured,
)
