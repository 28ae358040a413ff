"""Findings, cells and reports, and the verdicts that follow from them. Their JSON is stored."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import Any, Literal, get_args

import msgspec

from conformance.data.pipelines import in_order
from conformance.data.plain import Plain
from conformance.data.trace import Culprit, Frame, Stage

REPORT_FORMAT = 1
LOAD = "load"  # the one cell of a file that does not load
RESULT_CHECKS = frozenset({"outputs", "gradients", "mutations"})
UNJUDGED = "unjudged"  # the kind of a finding that says what could not be checked
_SURROGATE = re.compile("[\ud800-\udfff]")

Unexcused = Literal["strict", "numbers", "pass", "annotation", "only"]
"""Why a finding fails although a known defect explains it."""

Harm = Literal["wrong-results", "breaks", "misleads", "none-shown"]
"""The worst that a known defect has been shown to do."""
HARMS: tuple[Harm, ...] = get_args(Harm)  # the worst first


class Status(StrEnum):
    """The verdict on a cell."""

    PASSED = "passed"
    KNOWN = "known"
    UNSUPPORTED = "unsupported"
    FAILED = "failed"
    ERROR = "error"

    @property
    def is_bad(self) -> bool:
        return self in (Status.FAILED, Status.ERROR)


class Finding(Plain, frozen=True, omit_defaults=False):
    """One fact that is not as it should be."""

    check: str  # the rule or other check that failed
    kind: str  # how it failed, such as `missing`, `wrong` or `leaked`
    stage: str | None = None  # the first stage that shows it
    op: str | None = None
    source: str | None = None  # the text of the true source line
    expected: Any = None  # the right value
    actual: Any = None  # the value that was found
    known: str | None = None  # the slug of the known defect that excuses it
    message: str = ""  # which result or expectation it is about
    field: str | None = None  # for `expect`: the check that the expected fact belongs to
    file: str | None = None  # the file of the true source line
    line: int | None = None
    graph: str | None = None  # the graph that holds the node
    node: str | None = None
    traits: tuple[str, ...] = ()  # circumstances that known defects can match on
    inductor_pass: str | None = None  # the pass that brought it: Inductor's, or the user's
    pattern: str | None = None  # the pattern that brought it
    culprit: Culprit | None = None  # the code at fault
    size: float | None = None  # for wrong numbers: the largest error, relative to eager's values
    model: str | None = None  # for a finding with no node: a digest of the model's structure
    right: dict[str, Any] = {}  # the key of `meta` that is at fault, with its right value
    cause: str | None = None  # the slug of a known defect that explains it, but does not excuse it
    strict: bool = False  # `cause` would have excused it, but for `--strict`
    #: Why `cause` does not excuse it: `strict`, wrong `numbers`, the user's own `pass` or
    #: `annotation`, or a field named with `only`.
    unexcused: Unexcused | None = None
    stack: tuple[Frame, ...] = ()  # for a node: the lines that led to it, outermost first
    claimed_stack: tuple[Frame, ...] = ()  # where its `stack_trace` is at fault, what that says

    @property
    def defect(self) -> str | None:
        """The slug of the known defect that explains it, even if `--strict` lets that not count."""
        return self.cause if self.strict else self.known


class FieldTally(Plain, frozen=True):
    """Of the nodes that should carry one field, how many do."""

    correct: int = 0  # the nodes with the true value
    faulty: int = 0  # those with a missing, wrong or leaked one
    unjudged: int = 0  # those for which the true value is not known
    exempt: dict[str, int] = {}  # those that a leniency exempts, by its label


class Coverage(Plain, frozen=True):
    """How the call nodes of one stage were judged."""

    stage: str
    tied: int = 0  # the call nodes whose eager call is known
    by_line: int = 0  # only in older reports, which judged some nodes by their own claim
    exempt: int = 0  # those that need none
    unjudged: int = 0  # those that need one, where none was found
    fields: dict[str, FieldTally] = {}  # by rule
    untied: dict[str, int] = {}  # the exempt and unjudged nodes, by reason
    leniencies: dict[str, int] = {}  # the nodes that needed one, other than an exemption
    guessed: int | None = None  # how many of the tied rest on a guess; older reports do not say


class AccountItem(Plain, frozen=True):
    """One thing that a cell had to check, and what became of it."""

    #: `nodes`, `results`, `stage`, `snapshot`, `defect`, `field`, `pass`, `flow` or `backend`. A
    #: part of the results that is exempt is `gradients`, `writes` or `sharing`.
    what: str
    name: str  # of the stage, or of the defect, field, pass, flow or backend
    state: Literal["checked", "exempt", "open"]  # `open` was skipped without a good reason
    why: str = ""  # the reason, if it was not checked

    @property
    def is_users_code(self) -> bool:
        return self.what in ("pass", "flow", "backend")


class Cell(Plain, frozen=True, omit_defaults=False):
    """The result of one case through one pipeline on one device."""

    case: str  # the case's id, the audited model, or the line that compiled
    pipeline: str  # the pipeline's name, or `load` for a file that does not load
    status: Status  # `passed`, `known`, `unsupported`, `failed` or `error`
    findings: tuple[Finding, ...] = ()  # what is wrong, excused or not
    reason: str | None = None  # why it is `error` or `unsupported`
    drift: tuple[Finding, ...] = ()  # differences that do not fail, on an unrecorded release
    coverage: tuple[Coverage, ...] = ()  # how many nodes were judged, stage by stage
    stages: tuple[Stage, ...] = ()  # the graphs and results
    sources: dict[str, str] = {}  # the text of the user's files that the nodes name
    snapshot: str | None = None  # the cell's snapshot text
    rerun: str = ""  # the command that runs it again
    output: str = ""  # the end of what a bad cell printed
    seconds: float = 0.0
    eager_ops: int | None = None  # the ATen ops that eager ran forward
    captured_ops: int | None = None  # those of them that a graph of the first stage holds
    remark: str = ""  # how it ran; only reports of earlier releases have one
    account: tuple[AccountItem, ...] = ()  # what it had to check, and whether it did
    ignored: tuple[Finding, ...] = ()  # findings that do not count, as outside `--only`

    @property
    def name(self) -> str:
        return f"{self.case} [{self.pipeline}]"

    def shows(self, slug: str) -> bool:
        """Whether one of its findings is this known defect, be it excused or not."""
        return any(slug in (finding.known, finding.cause) for finding in self.findings)

    @property
    def unexplained(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.known is None)


class Environment(Plain, frozen=True):
    """The torch, Python and device of a run."""

    torch: str
    python: str
    device: str  # `cpu` or `cuda`
    simulated: bool = False  # no GPU ran it
    commit: str = ""  # torch's, unless it is an installed release

    @property
    def torch_text(self) -> str:
        return f"{self.torch} at {self.commit[:12]}" if self.commit else self.torch

    @property
    def hardware(self) -> str:
        """The device as snapshots and known defects name it: `cpu`, `cuda` or `simulated`."""
        return "simulated" if self.simulated else self.device

    @property
    def device_text(self) -> str:
        return f"simulated {self.device}" if self.simulated else self.device


class Shard(Plain, frozen=True):
    """Which part of a run that was split over machines this is."""

    index: int  # from 1
    count: int
    selection: str  # a digest of the cells of all shards together


class Rating(Plain, frozen=True):
    """How much a known defect matters, and what a user can do about it."""

    root: str  # the entry whose fix ends it, which may be its own
    harm: Harm | None = None  # `wrong-results`, `breaks`, `misleads` or `none-shown`
    design: str = ""  # why torch does it on purpose
    workaround: str = ""  # what a user can do today
    patch: str = ""  # the file of this project that fixes the root
    patch_fits: str = ""  # the release of torch that the patch is for


class Report(Plain, frozen=True, omit_defaults=False):
    """The result of a run or an audit."""

    format: int
    environment: Environment
    cells: tuple[Cell, ...]  # by case, then pipeline
    partial: bool = False  # the run stopped before every selected cell had a result
    filtered: bool = False  # it selected only some of its suite
    shard: Shard | None = None  # which part it is, with `--shard`
    defects: dict[str, str] = {}  # the summary of each known defect that was met, by slug
    ratings: dict[str, Rating] = {}  # of the same defects; older reports have none
    notes: tuple[str, ...] = ()  # what an audit did to the model
    audited: bool = False  # it is an audit's or a watch's, and not a suite's
    watched: bool = False  # its cells are a program's own compilations, with no eager run
    only: tuple[str, ...] = ()  # the fields named with `--only`
    boundary: tuple[str, ...] = ()  # the annotations named with `--boundary`


def sort_cells(cells: Collection[Cell]) -> tuple[Cell, ...]:
    """Put cells in a report's order: by case, then pipeline."""
    order = in_order(cell.pipeline for cell in cells)
    return tuple(sorted(cells, key=lambda cell: (cell.case, order.index(cell.pipeline))))


def status_of(findings: tuple[Finding, ...]) -> Status:
    if any(finding.known is None for finding in findings):
        return Status.FAILED
    return Status.KNOWN if findings else Status.PASSED


def unchecked(report: Report) -> list[str]:
    """List what the run as a whole had to check, and did not. One shard of several cannot tell."""
    if report.partial or not report.cells or (report.shard and report.shard.count > 1):
        return []
    # Eager is only the truth for the other pipelines, unless it is all that was asked for.
    compiled = [cell for cell in report.cells if cell.pipeline != "eager"] or report.cells
    nothing = [] if any(map(_has_checked_something, compiled)) else ["no cell could check anything"]
    return [*_list_unrun_code(report), *_list_unchecked_fields(report), *nothing]


def _has_checked_something(cell: Cell) -> bool:
    if cell.status is Status.UNSUPPORTED:
        return False
    # A cell of an older report has no account.
    is_checked = (item.state == "checked" for item in cell.account)
    return cell.status.is_bad or not cell.account or any(is_checked)


def _list_unrun_code(report: Report) -> Iterator[str]:
    owed: dict[str, list[tuple[Cell, AccountItem]]] = defaultdict(list)
    for cell in report.cells:
        for item in cell.account:
            if item.is_users_code:  # `--backend` gives every case the same backend
                whose = "" if item.what == "backend" else f" of {cell.case}"
                owed[f"the {item.what} {item.name}{whose}"].append((cell, item))
    for code, items in owed.items():
        if all(item.state == "open" for _, item in items):
            cell, item = items[0]
            yield f"{code} ran in no cell; in {cell.pipeline}, {item.why}"


def _list_unchecked_fields(report: Report) -> Iterator[str]:
    items = {item for cell in report.cells for item in cell.account}
    for name in report.only:
        if AccountItem("field", name, "checked") not in items:
            yield f"--only names {name}, but there was no node on which to check it"


def exit_status(report: Report) -> int:
    """Return 0 for a green run, 1 for a bad cell, and 2 if something was not loaded or checked."""
    if not report.cells or any(cell.pipeline == LOAD for cell in report.cells):
        return 2
    if any(cell.status.is_bad for cell in report.cells):
        return 1
    return 2 if report.partial or unchecked(report) else 0


def encodable(cell: Cell) -> Cell:
    """Return the cell with lone surrogates escaped, as UTF-8 cannot hold them."""
    try:
        msgspec.json.encode(cell)
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(cell), ensure_ascii=False)
        spelled = _SURROGATE.sub(lambda match: rf"\\u{ord(match[0]):x}", text)
        return msgspec.convert(json.loads(spelled), Cell)
    return cell
