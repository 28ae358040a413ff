"""Writing all findings of one cause as a `TestCase` in torch's style, and checking that test."""

import ast
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

from conformance.data.errors import InputError
from conformance.data.results import Cell, Environment, Finding
from conformance.report.causes import by_cause
from conformance.reproduce.assertions import Assertion
from conformance.reproduce.script import (
    THIS_PYTHON,
    CaseWriter,
    failure_pattern,
    graph_path,
    template,
)
from conformance.reproduce.source import stand_alone

OWNERS = '# Owner(s): ["oncall: pt2"]\n'  # torch's linter asks for this line
_IMPORT = "from torch.testing._internal.common_utils import run_tests, TestCase"
_STEP = "    "

Asserted = list[tuple[Finding, Assertion]]


@dataclass(frozen=True)
class WrittenTest:
    """A test that is meant to fail, with what is needed to certify it."""

    text: str
    mended: str  # the same, but it puts each right value in place before it asserts that
    asserted: tuple[Finding, ...]  # each fails one subtest, or one test if it is an error
    unmendable: int  # those of them that have no value to put in place
    left_out: tuple[Finding, ...]  # of the same cause, but no statement can assert them


def write_test(file: Path, cell: Cell, finding: Finding, environment: Environment) -> WrittenTest:
    """Write a test of every finding in the cell that has the same cause as this one."""
    writer = CaseWriter(stand_alone(file), cell, environment)
    writer.assertion(finding)  # raises if this one can have none
    by_fact: dict[object, tuple[Finding, Assertion]] = {}
    left_out = []
    for each in next(group for group in by_cause(cell.findings) if finding in group):
        try:
            found = writer.assertion(each)
        except InputError:
            left_out.append(each)
        else:  # a rule and an expectation may state the same fact
            fact = each.stage, each.graph, each.node or each.check, found.key or each.op
            by_fact.setdefault(fact, (each, found))
    asserted = list(by_fact.values())
    text, mended = (
        OWNERS + writer.program(finding, _class(writer, asserted, mending=mending), _IMPORT)
        for mending in (False, True)
    )
    unmendable = sum(not each.fix for _, each in asserted)
    return WrittenTest(text, mended, tuple(f for f, _ in asserted), unmendable, tuple(left_out))


def _class(writer: CaseWriter, asserted: Asserted, *, mending: bool) -> str:
    """Write the class: a method that checks each key of `meta`, and a test for each graph."""
    helpers = {each.key: _helper(each, mending=mending) for _, each in asserted if each.key}
    groups: dict[str, Asserted] = defaultdict(list)
    for finding, each in asserted:
        groups[_test_name(finding)].append((finding, each))
    tests = {}
    for name, group in groups.items():
        steps = writer.steps([finding for finding, _ in group], restoring=True)
        checks = "\n".join(_checks(writer, group, mending=mending))
        tests[name] = f"{steps}{indent(checks, _STEP)}".strip("\n")
    return template("test_case").render(helpers=helpers.values(), tests=tests)


def _test_name(finding: Finding) -> str:
    """Name the test of a finding. Those that need the same steps get the same name."""
    role = graph_path(finding)[0] if finding.graph else ""
    about = "meta" if finding.node else "runs" if finding.kind == "raised" else finding.check
    words = dict.fromkeys(re.findall(r"[^\W_]+", f"{finding.stage} {role} {about}"))
    return "_".join(["test", *words])


def _helper(assertion: Assertion, *, mending: bool) -> str:
    body = _subtest(assertion, f"node=node.name, key={assertion.key!r}", mending=mending)
    return f"def check_{_signature(assertion, 'self, node, expected')}:\n{indent(body, _STEP)}"


def _signature(assertion: Assertion, arguments: str) -> str:
    graphs = ", graphs" if re.search(r"\bgraphs\b", assertion.statements) else ""
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', assertion.key)}({arguments}{graphs})"


def _checks(writer: CaseWriter, group: Asserted, *, mending: bool) -> Iterator[str]:
    """Yield the statements that find each node once, and check all that is wrong with it."""
    by_place: dict[tuple[str, ...], list[Assertion]] = defaultdict(list)
    for finding, each in group:
        by_place[tuple(writer.lookup(finding))] += [each] if each.statements else []
    for lookup, assertions in by_place.items():
        yield from ["", *lookup] if assertions else []
        for each in assertions:
            if each.key:
                yield f"self.check_{_signature(each, f'node, {each.expected}')}"
            else:
                yield _subtest(each, "", mending=mending)


def _subtest(assertion: Assertion, label: str, *, mending: bool) -> str:
    """Write an assertion as a subtest, so that one failure hides no other."""
    body = _with_unittest_asserts(assertion.statements)
    if mending and assertion.fix:
        # The fix uses what the statements have read.
        reading = f"with contextlib.suppress(AssertionError):\n{indent(body, _STEP)}"
        body = "\n".join([reading, assertion.fix, body])
    return f"with self.subTest({label}):\n{indent(body, _STEP)}"


def _with_unittest_asserts(statements: str) -> str:
    text = statements
    for node in ast.walk(ast.parse(statements)):
        if isinstance(node, ast.Assert):
            whole, *parts = (
                ast.get_source_segment(statements, each) or ""
                for each in (node, node.test, node.msg)
                if each
            )
            text = text.replace(whole, f"self.assertTrue({', '.join(parts)})")
    return text


def why_not_failing(test: WrittenTest, seconds: float) -> str | None:
    """Run the test, and say why it does not fail once for each of its findings.

    Return None if it does, and passes with the right values.
    """
    errors = [each for each in test.asserted if each.kind == "raised"]
    try:
        failed, output = _run(test.text, seconds)
        is_as_found = all(re.search(failure_pattern(each), output, re.M) for each in errors)
        if failed != len(test.asserted) or not is_as_found:
            return f"it does not fail once for each finding:\n{_end(output)}"
        if test.mended != test.text:
            failed, output = _run(test.mended, seconds)
            if failed != test.unmendable:
                return f"it fails even with the right values:\n{_end(output)}"
    except subprocess.TimeoutExpired:
        return f"it ran for more than {seconds:g} s"
    return None


def _run(text: str, seconds: float) -> tuple[int, str]:
    """Run a test file, and return how many of its tests and subtests failed, and its output."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "reproducer.py").write_text(text, encoding="utf-8")
        # Not its own `run_tests`, which writes reports if it finds itself in a CI job.
        driver = Path(folder, "certify.py")
        driver.write_text("import unittest\nunittest.main('reproducer')\n", encoding="utf-8")
        ran = THIS_PYTHON.run(driver, seconds)
    verdicts = re.findall(r"^(?:OK|FAILED)\b.*$", ran.stderr, re.MULTILINE)
    if not verdicts:
        raise InputError(f"the test could not be run:\n{_end(ran.stderr)}")
    return sum(map(int, re.findall(r"(?:failures|errors)=(\d+)", verdicts[-1]))), ran.stderr


def _end(output: str) -> str:
    return "\n".join(output.splitlines()[-12:])
