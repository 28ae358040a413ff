"""Searching for the smallest script that fails on a finding of an audit.

There are three sources for the script's model, and each is tried only if those before it fall
short: the model's recorded torch calls, shrunk; the user's code, copied into the script; and the
user's code, imported from where it is. Every script that is returned was run, and failed.
"""

import ast
import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from conformance.baselines.accepted import defects_with
from conformance.data.case import Case
from conformance.data.errors import InputError
from conformance.data.messages import Remark, notify
from conformance.data.options import Limits
from conformance.data.plain import Plain
from conformance.data.replay import Replay
from conformance.data.results import Cell, Environment, Finding
from conformance.report.wording import headline, one_line
from conformance.reproduce import user_functions
from conformance.reproduce.case_file import LABELLER, CaseSetup, case_text, setup_of
from conformance.reproduce.model_source import model_source
from conformance.reproduce.reductions import Candidate, annotated
from conformance.reproduce.script import (
    WrittenScript,
    require_driver,
    why_not_reproduced,
    write_script,
)
from conformance.reproduce.shrinker import likely_call, shrink
from conformance.reproduce.statements import packages
from conformance.reproduce.trials import Reproduction, Trials
from conformance.run.cell import CellRequest
from conformance.run.forking import start_method
from conformance.run.isolation import run_isolated
from conformance.run.runner import Runner
from conformance.run.warm import import_torch

MOST_LINES = 80
_STEPS_BACK = 3  # larger candidates to try, if the script of the smallest does not fail


@dataclass(frozen=True)
class AuditFinding:
    """The finding to reproduce, with the audit that it came from."""

    target: str
    case: Callable[[], Case]
    options: Mapping[str, Any]
    cell: Cell
    finding: Finding
    environment: Environment


class Reproducer(Plain, frozen=True):
    """A case file that has the finding, and the script that was written from it."""

    case: str  # the text of a case file, which has the finding
    finding: Finding  # as it is in that case
    script: WrittenScript | None  # None if no script fails on it
    needs: tuple[str, ...] = ()  # besides torch
    own_lines: int = 0  # of the user's passes or flow beside a shrunk model, which nothing cuts

    @property
    def lines(self) -> int:
        return self.script.text.count("\n") if self.script else 0

    @property
    def is_small(self) -> bool:
        return bool(self.script) and self.lines - self.own_lines <= MOST_LINES and not self.needs


def smallest(wanted: AuditFinding, limits: Limits) -> Reproducer | None:
    """Return the best reproducer, or None if no case file has the finding.

    Progress is sent as `Remark`s. The whole search for smaller models gets the time that each trial
    does.
    """
    require_driver(wanted.cell.pipeline)
    with tempfile.TemporaryDirectory(prefix="conformance-") as folder:
        work = partial(_smallest, wanted, limits, Path(folder))
        result = run_isolated(work, Limits(math.inf), start=start_method(wanted.environment.device))
    if result.failure:
        raise InputError(f"the search {result.failure}\n{result.output}".strip())
    return result.value


def _smallest(wanted: AuditFinding, limits: Limits, folder: Path) -> Reproducer | None:
    import_torch(wanted.environment.device)
    search = _Search(wanted, limits, folder)
    found: list[Reproducer] = []
    with suppress(InputError):  # a file of the user's that cannot be copied can be imported
        found += search.shrunk()
        if not any(each.is_small for each in found):
            found += search.copied(must_be_small=any(each.script for each in found))
    if not any(each.script for each in found):
        found += search.imported()
    return min(found, key=lambda r: (not r.script, bool(r.needs), r.lines), default=None)


def _note(text: str) -> None:
    notify(Remark(text))


class _Search:
    def __init__(self, wanted: AuditFinding, limits: Limits, folder: Path) -> None:
        cell, environment = wanted.cell, wanted.environment
        self._wanted, self._limits = wanted, limits
        request = CellRequest(cell.case, cell.pipeline, environment, defects_with(None))
        self._trials = Trials(
            Runner(environment.device, limits), request, cell, wanted.finding, folder
        )
        self._setup = setup_of(wanted.options, cell, wanted.finding)
        self._lean_copy = cache(partial(user_functions.copied, lean=True))

    def copied(self, *, must_be_small: bool) -> Iterator[Reproducer]:
        """Try the whole model, with the user's code copied into the case."""
        own = user_functions.copied([self._wanted.target, *self._setup.functions()], lean=False)
        could_be_small = own.body.count("\n") < MOST_LINES and not _needs("\n".join(own.imports))
        if could_be_small or not must_be_small:
            yield from self._whole("copied", own)

    def imported(self) -> Iterator[Reproducer]:
        """Try the whole model, with the user's code imported by the case."""
        own = user_functions.imported([self._wanted.target, *self._setup.functions()])
        return (replace(each, needs=("your own files",)) for each in self._whole("imported", own))

    def shrunk(self) -> Iterator[Reproducer]:
        """Shrink the model's torch calls, and yield reproducers until one has a script."""
        cell, finding = self._wanted.cell, self._wanted.finding
        if not (replay := self._recorded()):
            return
        whole = Candidate(replay, self._setup)
        if finding.check == "annotations" and LABELLER not in self._setup.optional():
            whole = annotated(whole)  # a flow takes no pass
        candidates = shrink(
            whole,
            likely_call(replay, cell, finding),
            lambda candidate: bool(self._shown_by(candidate)),
            time.monotonic() + self._limits.seconds,
        )
        if not candidates:
            _note("the model's torch calls do not show the finding without its own code")
            return
        left, tried = len(candidates[-1].replay.calls), len(self._trials)
        _note(f"cut {len(replay.calls)} torch calls down to {left}, in {tried} trials")
        for candidate in candidates[::-1][: 1 + _STEPS_BACK]:
            shown, own = (
                self._shown_by(candidate),
                self._lean_copy(tuple(candidate.setup.functions())),
            )
            assert shown is not None
            reproducer = replace(self._checked(shown), own_lines=len(own.body.splitlines()))
            yield reproducer
            if reproducer.script:
                return

    def _recorded(self) -> Replay | None:
        """Record the model's torch calls in another process, or say why that cannot be done."""
        if "mesh" in self._setup.options:
            _note("a model on a mesh is not shrunk")
            return None
        device = self._wanted.environment.device
        work = partial(_record, self._wanted.case, self._setup.pipeline, device)
        result = run_isolated(work, self._limits, start=start_method(device))
        if result.value is None:
            why = result.output.strip().rpartition("\n")[2] or result.failure
            _note(f"the model's torch calls could not be recorded: {why}")
        elif not result.value.calls:
            _note("the model makes no call that needs only torch")
        return result.value if result.value and result.value.calls else None

    def _shown_by(self, candidate: Candidate) -> Reproduction | None:
        own = self._lean_copy(tuple(candidate.setup.functions()))
        model = model_source(candidate.replay, own.names)
        return self._trial(candidate.setup, own, model, ["Model", "inputs"])

    def _whole(self, how: str, own: user_functions.Definitions) -> Iterator[Reproducer]:
        _note(f"trying the whole model, with its code {how}")
        mesh = "mesh" if "mesh" in self._setup.options else ""
        made = f"{user_functions.function_name(self._wanted.target)}({mesh})"
        head = f"lambda {mesh}".strip()
        fields = [f"{head}: {made}[0]", f"{head}: {made}[1]", f"kwargs={head}: dict(*{made}[2:])"]
        if shown := self._trial(self._setup, own, "", fields):
            yield self._checked(shown)

    def _trial(
        self, setup: CaseSetup, own: user_functions.Definitions, model: str, fields: list[str]
    ) -> Reproduction | None:
        about = one_line(headline(self._wanted.finding))
        return self._trials.shown_by(case_text(setup, own, model, fields, about))

    def _checked(self, shown: Reproduction) -> Reproducer:
        """Write the script for a case that has the finding, and keep it if it fails on that."""
        case, wanted = shown.file.read_text(encoding="utf-8"), self._trials.wanted
        finding = replace(shown.finding, culprit=wanted.culprit)
        try:
            script = write_script(shown.file, shown.cell, finding, self._wanted.environment)
        except InputError as error:
            _note(str(error))
            return Reproducer(case, finding, None)
        if miss := why_not_reproduced(script, finding, self._limits.seconds):
            _note(f"a script did not show the finding: {miss}")
            return Reproducer(case, finding, None)
        return Reproducer(case, finding, script, _needs(script.text))


def _needs(source: str) -> tuple[str, ...]:
    """Return the packages that the source imports, besides torch and the standard library."""
    return tuple(sorted(packages(ast.parse(source)) - {"torch", *sys.stdlib_module_names}))


def _record(case: Callable[[], Case], pipeline: str, device: str) -> Replay:
    from conformance.reproduce.recording import record

    return record(case(), pipeline, device)
