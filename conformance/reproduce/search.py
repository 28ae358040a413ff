"""Searching for the smallest script that fails on a finding of an audit.

A script is always written from a case file that has the finding. That file's model is the recorded
torch calls, shrunk. Only if those fall short, as with `cond` or a graph break, is it the user's own
code, copied as their passes are. Every script that is returned was run, and failed.
"""

import ast
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from conformance.baselines.accepted import defects_with
from conformance.baselines.defects import judge_cell
from conformance.data.errors import InputError
from conformance.data.ops import short_name
from conformance.data.results import Cell, Environment, Finding, Status
from conformance.judge.census import OWN_KEYS
from conformance.report.causes import quote_error
from conformance.report.places import list_passes
from conformance.report.wording import describe_finding, flatten
from conformance.reproduce.case_file import (
    LABELLER,
    CaseSetup,
    needs_labels,
    read_setup,
    write_case,
)
from conformance.reproduce.certifying import why_not_reproduced
from conformance.reproduce.model_source import model_source
from conformance.reproduce.replay import Replay
from conformance.reproduce.script import Reproducer, Sighting, require_driver, write_script
from conformance.reproduce.shrinker import Candidate, annotate_modules, guess_call, shrink
from conformance.reproduce.source import Definitions, copy_functions, function_name, packages
from conformance.run.audit.model import AuditedModel
from conformance.run.cell import CellRequest, run_file
from conformance.run.runner import Runner

MOST_LINES = 80
_STEPS_BACK = 3  # larger candidates to try, if the script of the smallest does not fail


@dataclass(frozen=True)
class Attempt:
    """A case file that has the finding, and the script that was written from it."""

    sighting: Sighting
    script: Reproducer | None = None  # None if no script fails on it
    own_lines: int = 0  # of the user's passes or flow beside a shrunk model, which nothing cuts

    @property
    def lines(self) -> int:
        return self.script.text.count("\n") if self.script else 0

    @property
    def needs(self) -> list[str]:
        return _needed_packages(self.script.text) if self.script else []

    @property
    def is_small(self) -> bool:
        return bool(self.script) and self.lines - self.own_lines <= MOST_LINES and not self.needs


class Search:
    """Tries case files for a finding of an audit, each once and in a fork of this process.

    The files are written into `folder`, and `note` is told of the progress.
    """

    def __init__(
        self,
        audited: AuditedModel,
        cell: Cell,
        finding: Finding,
        environment: Environment,
        runner: Runner,
        folder: Path,
        note: Callable[[str], None],
    ) -> None:
        require_driver(cell.pipeline)
        self._audited, self._cell, self._runner = audited, cell, runner
        self._folder, self._note = folder, note
        # Trials are judged by the shipped entries and as a suite is, whatever the audit asked:
        # under `--only` or `--strict`, `known` would not tell one defect from another.
        self._request = request = CellRequest(
            cell.case, cell.pipeline, environment, defects_with(None), every_origin=True
        )
        alone = Cell(cell.case, cell.pipeline, Status.FAILED, (finding,))
        alone = judge_cell(alone, request.defects, environment, request.question)
        (self._wanted,) = alone.findings or alone.ignored
        self._setup = read_setup(audited.options, cell, finding)
        self._copy_lean = cache(partial(copy_functions, lean=True))
        self._tried: dict[str, Sighting | None] = {}

    def find_smallest(self) -> Attempt | None:
        """Return the best attempt, or None if no case file has the finding.

        The whole search for smaller models gets the time that each trial does.
        """
        attempts: list[Attempt] = []
        try:
            attempts += self._shrink_calls()
            if not any(attempt.is_small for attempt in attempts):
                attempts += self._copy_model(any(attempt.script for attempt in attempts))
        except InputError as error:  # a file of the user's cannot be copied
            self._note(str(error))
        return min(attempts, key=lambda a: (not a.script, bool(a.needs), a.lines), default=None)

    def _shrink_calls(self) -> Iterator[Attempt]:
        """Shrink the model's torch calls, and yield attempts until one has a script."""
        if not (replay := self._record_calls()):
            return
        whole = Candidate(replay, self._setup)
        if needs_labels(self._wanted) and LABELLER not in self._setup.optional():
            whole = annotate_modules(whole)  # a flow takes no pass
        candidates = shrink(
            whole,
            guess_call(replay, self._cell, self._wanted),
            lambda candidate: bool(self._try_candidate(candidate)),
            time.monotonic() + self._runner.limits.seconds,
        )
        if not candidates:
            self._note("the model's torch calls do not show the finding without its own code")
            return
        left, tried = len(candidates[-1].replay.calls), len(self._tried)
        self._note(f"cut {len(replay.calls)} torch calls down to {left}, in {tried} trials")
        for candidate in candidates[::-1][: 1 + _STEPS_BACK]:
            sighting = self._try_candidate(candidate)
            assert sighting is not None
            script, own = self._certify(sighting), self._copy_lean(candidate.setup.functions())
            yield Attempt(sighting, script, len(own.body.splitlines()))
            if script:
                return

    def _record_calls(self) -> Replay | None:
        """Record the model's torch calls in another process, or say why that cannot be done."""
        if "mesh" in self._setup.options:
            self._note("a model on a mesh is not shrunk")
            return None
        work = partial(_record, self._audited, self._setup.pipeline, self._runner.device)
        outcome = self._runner.call(work)
        if outcome.value is None:
            why = outcome.output.strip().rpartition("\n")[2] or outcome.failure
            self._note(f"the model's torch calls could not be recorded: {why}")
        elif not outcome.value.calls:
            self._note("the model makes no call that needs only torch")
        return outcome.value if outcome.value and outcome.value.calls else None

    def _copy_model(self, must_be_small: bool) -> Iterator[Attempt]:
        """Try the whole model, with the user's code copied into the case."""
        target = self._audited.name
        own = copy_functions([target, *self._setup.functions()], lean=False)
        is_large = own.body.count("\n") >= MOST_LINES or _needed_packages("\n".join(own.imports))
        if must_be_small and is_large:
            return
        self._note("trying the whole model, with its code copied")
        mesh = "mesh" if "mesh" in self._setup.options else ""
        head, made = f"lambda {mesh}".strip(), f"{function_name(target)}({mesh})"
        fields = [f"{head}: {made}[0]", f"{head}: {made}[1]", f"kwargs={head}: dict(*{made}[2:])"]
        if sighting := self._try_case(self._setup, own, "", fields):
            yield Attempt(sighting, self._certify(sighting))

    def _try_candidate(self, candidate: Candidate) -> Sighting | None:
        own = self._copy_lean(candidate.setup.functions())
        model = model_source(candidate.replay, own.names)
        return self._try_case(candidate.setup, own, model, ["Model", "inputs"])

    def _try_case(
        self, setup: CaseSetup, own: Definitions, model: str, fields: list[str]
    ) -> Sighting | None:
        """Write a case file and run it, unless that was done, and look for the finding."""
        text = write_case(setup, own, model, fields, flatten(describe_finding(self._wanted)))
        if text not in self._tried:
            file = self._folder / f"trial_{len(self._tried)}.py"
            file.write_text(text, encoding="utf-8")
            needs_kernels = "kernels" in list_passes(self._cell, self._wanted.stage)
            work = partial(_run_trial, file, self._request, needs_kernels)
            cell = self._runner.run_work(work, self._request, worth_warming=True)
            self._tried[text] = self._find_wanted(file, cell)
        return self._tried[text]

    def _find_wanted(self, file: Path, cell: Cell) -> Sighting | None:
        # The loss of a key that has no rule is ignored, unless `--only` names the key.
        findings = tuple(self._restore_culprit(f, file) for f in (*cell.findings, *cell.ignored))
        for finding in findings:
            if _identity(finding) == _identity(self._wanted):
                cell = replace(cell, findings=findings)
                return Sighting(file, cell, finding, self._request.environment)
        return None

    def _restore_culprit(self, finding: Finding, file: Path) -> Finding:
        """Name the user's own file again, where the culprit is its copy in the trial's file."""
        wanted = self._wanted.culprit
        is_copy = wanted and finding.culprit and finding.culprit.name == f"{file}:{wanted.function}"
        return replace(finding, culprit=wanted) if is_copy else finding

    def _certify(self, sighting: Sighting) -> Reproducer | None:
        """Write the script for a case that has the finding, and return it if it fails on that."""
        try:
            script = write_script(sighting)
        except InputError as error:
            self._note(str(error))
            return None
        if miss := why_not_reproduced(script, self._runner.limits.seconds):
            self._note(f"a script did not show the finding: {miss}")
        return None if miss else script


def _identity(finding: Finding) -> object:
    """Return what two findings share if they are the same fault.

    With less, a smaller model could slip to another fault of the same culprit.
    """
    return (
        (finding.check, finding.kind, finding.stage),
        (finding.culprit and finding.culprit.name, finding.pattern),
        finding.known or (finding.node and short_name(finding.op or "")),
        finding.check == OWN_KEYS and finding.message,
        re.findall("[A-Za-z]+", quote_error(finding))[:5],
    )


def _needed_packages(source: str) -> list[str]:
    """Return the packages that the source imports, besides torch and the standard library."""
    return sorted(packages(ast.parse(source)) - {"torch", *sys.stdlib_module_names})


def _record(audited: AuditedModel, pipeline: str, device: str) -> Replay:
    from conformance.reproduce.recording import record

    return record(audited.case(), pipeline, device)


def _run_trial(file: Path, request: CellRequest, needs_kernels: bool) -> Cell:
    from conformance.capture.pipelines.inductor import without_kernels

    skips_kernels = request.pipeline == "inductor" and not needs_kernels
    with without_kernels() if skips_kernels else nullcontext():
        return run_file(file, request)
